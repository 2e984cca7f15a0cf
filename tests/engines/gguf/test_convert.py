"""The convert command, and the cache behind the quantization control."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import typer
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import playground
from playground import PlaygroundError
from playground.cli.convert import convert as convert_command
from playground.engines.recognition import sizes_of
from playground.settings.loading import LoadOptions
from tests.support.gguf_files import convert, gguf, tiny_file
from tests.support.loaders import loader_for, ready_loader_for
from tests.support.oracle import ORACLE


def command(*arguments):
    app = typer.Typer()
    app.command()(convert_command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


def conversion_steps(model, kind="q8_0"):
    statuses = []
    loader_for(str(model), LoadOptions(quantization=kind), statuses.append).download()
    return [status.fraction for status in statuses if status.message.startswith("Converting")]


def test_the_command_writes_a_file_that_the_gguf_package_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command(ORACLE / "dream").output.startswith("Wrote dream-q8_0.gguf")
    assert command(ORACLE / "dream", "--type", "F16", "--out", "half.gguf", "--family", "diffucoder").output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dream-q8_0.gguf", "half.gguf"]
    for name, kind, family in (("dream-q8_0.gguf", "Q8_0", "dream"), ("half.gguf", "F16", "diffucoder")):
        reader = gguf.GGUFReader(name)
        assert {tensor.tensor_type.name for tensor in reader.tensors} == {kind, "F32"}
        assert reader.fields["playground.family"].contents() == family


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([ORACLE / "llada", "--type", "q2"], "--type must be one of f32, f16, q8_0, q4_k_m"),
        ([ORACLE / "llada", "--out", "model.bin"], r"ends in \.gguf"),
        ([ORACLE / "llada", "--out", "nowhere/model.gguf"], "nowhere, which is not a folder"),
        (["model.gguf"], "is a GGUF file already"),
        ([ORACLE / "a2d-qwen3-mdlm"], "cannot be converted to GGUF; LLaDA"),
    ],
)
def test_the_command_refuses(arguments, message):
    with pytest.raises(PlaygroundError, match=message):
        command(*arguments)


def test_shards_and_pickles_convert_to_the_same_file(copy_of, tmp_path):
    folder = copy_of("llada")
    tensors = load_file(ORACLE / "llada" / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"part-{number % 2}.bin" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        torch.save({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert convert(folder, "f32", tmp_path / "out.gguf").read_bytes() == tiny_file("llada").read_bytes()


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"hidden_act": "gelu"}, {}, "sets hidden_act to 'gelu'; only 'silu'"),
        ({"intermediate_size": 32}, {}, "has the wrong shape for model.layers.0.mlp"),
        ({"num_hidden_layers": 3}, {}, "lacks model.layers.2"),
        ({}, {"lm_head.bias": torch.zeros(320)}, "has the unexpected lm_head.bias"),
        ({}, {"lm_head.weight": torch.zeros(320, 64, dtype=torch.int8)}, "is quantized already"),
    ],
)
def test_a_checkpoint_that_would_compute_something_else_is_refused(
    copy_of, tmp_path, config, tensors, message
):
    folder = copy_of("dream")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    save_file(load_file(ORACLE / "dream" / "model.safetensors") | tensors, folder / "model.safetensors")
    with pytest.raises(PlaygroundError, match=message):
        convert(folder, "f16", tmp_path / "out.gguf")
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("kind", ["q8_0", "q4_k_m"])
def test_an_interrupted_conversion_leaves_the_old_file_and_nothing_else(tmp_path, kind):
    def interrupt(status):
        if status.fraction > 0.5:
            raise KeyboardInterrupt

    (target := tmp_path / "model.gguf").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        convert(ORACLE / "llada", kind, target, progress=interrupt)
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "old")


def test_a_terminated_command_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr(gguf, "quantize", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert command(ORACLE / "llada", "--out", tmp_path / "model.gguf").exit_code == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_what_a_killed_conversion_left_is_removed_and_a_live_one_is_spared(tmp_path):
    killed = "import os, sys, playground.atomic as a\nwith a.replacing(sys.argv[1]): os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "llada.gguf"])
    assert list(tmp_path.iterdir())

    def convert_another(status):
        if status.fraction == 0:
            convert(ORACLE / "dream", "f16", tmp_path / "dream.gguf")

    convert(ORACLE / "llada", "f16", tmp_path / "llada.gguf", progress=convert_another)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dream.gguf", "llada.gguf"]


def test_the_cache_converts_once_and_again_after_a_change_or_damage(cache, copy_of):
    folder = copy_of("llada")
    steps = conversion_steps(folder)
    assert (steps[0], steps[-1], sorted(steps)) == (0, 1, steps)
    assert len(steps) > 10
    assert not conversion_steps(folder)

    os.utime(weights := folder / "model.safetensors", (0, 0))
    assert not conversion_steps(folder)
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert conversion_steps(folder)
    [kept] = cache.rglob("*.gguf")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert conversion_steps(folder)


def test_two_requests_at_once_share_one_conversion(cache):
    with ThreadPoolExecutor() as threads:
        assert sum(map(bool, threads.map(conversion_steps, [ORACLE / "dream"] * 2))) == 1


def test_a_hub_checkpoint_is_converted_and_can_be_switched_back(cache, hub):
    hub.folders["tiny/llada"] = ORACLE / "llada"
    engine = playground.load("tiny/llada", quantization="q8_0")
    assert (engine.info.name, engine.info.revision) == ("tiny/llada", "c" * 40)
    assert {"none", "q8_0", "q4_k_m"} <= set(engine.quantizations)
    hub.requests.clear()
    assert not conversion_steps("tiny/llada")
    assert hub.requests == []


def test_a_converted_model_knows_its_sizes_on_torch_too():
    name, options = str(ORACLE / "llada"), LoadOptions(device="cpu", quantization="q8_0")
    loader = ready_loader_for(name, options)
    with loader.load() as engine:
        sizes = sizes_of(engine, loader)
    assert tuple(sizes) == engine.quantizations
    assert sizes["int8"] == loader_for(name, LoadOptions(device="cpu", quantization="int8")).bytes_needed
