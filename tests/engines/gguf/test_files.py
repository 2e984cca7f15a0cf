"""Finding GGUF files, and refusing those that cannot run while the process is still alive to say so."""

import shutil
import sys

import numpy as np
import pytest

import playground
from playground import PlaygroundError
from playground.errors import ModelUnavailableError
from playground.models.gguf_offer import gguf_types_for
from playground.settings.loading import GGUF_TYPES, LoadOptions
from tests.support.gguf_files import rewritten, tiny_engine, tiny_file
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE

SETTINGS = {"length": 8, "seed": 0}


def answer(engine):
    return engine.generate("Hi", **SETTINGS).frames[-1].token_ids


@pytest.mark.parametrize("kept", [0, 3, 20, 5000, 100_000, -64])
def test_a_file_that_is_cut_short_says_so(tmp_path, kept):
    (path := tmp_path / "short.gguf").write_bytes(tiny_file("llada").read_bytes()[:kept])
    with pytest.raises(PlaygroundError, match=r"short\.gguf is cut short"):
        playground.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html>", "is not a GGUF file"),
        (b"version 1 of a pointer", "is not a GGUF file.*git lfs pull"),
        (b"GGUF\x01" + bytes(64), "is GGUF version 1"),
    ],
)
def test_a_file_that_is_not_gguf_says_so(tmp_path, content, message):
    (path := tmp_path / "other.gguf").write_bytes(content)
    with pytest.raises(PlaygroundError, match=message):
        playground.load(path)


@pytest.mark.parametrize(
    ("folder", "changes", "message"),
    [
        ("llada", {"architecture": "llama"}, r"\(llama\) holds an autoregressive model"),
        ("llada", {"architecture": "wan"}, "holds an image or video model"),
        ("llada", {"metadata": {"llada.block_count": 0}}, "its block_count is 0"),
        ("llada", {"tensors": {"token_embd.weight": None}}, "no token embeddings"),
        ("llada", {"tensors": {"output_norm.weight": np.float16}}, "output_norm.weight is stored as F16"),
        ("llada", {"tensors": {"output.weight": np.int32}}, "output.weight is stored as I32"),
        ("llada", {"tensors": {"blk.1.ffn_up.weight": None}}, "blk.1.ffn_up.weight' not found"),
        # In this process, llama.cpp would abort on these two: as it loads, and as it builds its graph.
        ("llada-moe", {"metadata": {"llada-moe.expert_used_count": 9}}, "GGML_ASSERT.*n_expert"),
        ("llada", {"metadata": {"llada.rope.dimension_count": 8}}, "GGML_ASSERT.*n_rot"),
        ("modernbert", {"tensors": {"cls.weight": None}}, "no head for filling masks"),
    ],
)
def test_a_file_that_cannot_run_is_refused_with_its_cause(tmp_path, folder, changes, message):
    with pytest.raises(PlaygroundError, match=message):
        playground.load(rewritten(tiny_file(folder), tmp_path / "bad.gguf", **changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "bfloat16"}, "cannot compute in bfloat16"),
        ({"device": "tpu"}, "device must be auto"),
        ({"device": "cpu", "gpu_layers": 2}, "contradict"),
        ({"quantization": "int8"}, "is f32 already"),
        ({"family": "dream"}, "family must be llada"),
    ],
)
def test_options_that_cannot_take_effect_are_refused(options, message):
    with pytest.raises(PlaygroundError, match=message):
        playground.load(tiny_file("llada"), **options)


def test_gpu_layers_take_effect_or_are_refused():
    from playground.engines.gguf.library import can_use_a_gpu

    assert tiny_engine("llada", gpu_layers=0).info.device == "cpu"
    if can_use_a_gpu():
        assert playground.load(tiny_file("llada"), gpu_layers=-1).info.device != "cpu"
    else:
        with pytest.raises(PlaygroundError, match="gpu_layers -1 needs a GPU"):
            playground.load(tiny_file("llada"), gpu_layers=-1)


@pytest.mark.parametrize("name", ["missing.gguf", "x" * 5000 + ".gguf"], ids=len)
def test_a_missing_file(name):
    with pytest.raises(ModelUnavailableError, match=r"There is no file.*owner/repo:file\.gguf"):
        playground.load(name)


def test_a_name_that_no_file_can_have():
    with pytest.raises(ModelUnavailableError, match="neither a folder nor a hub id"):
        playground.load("a\0.gguf")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    path = tiny_file("modernbert")
    assert gguf_types_for("llada", "llama") == gguf_types_for("masked-lm", "modernbert") == GGUF_TYPES
    assert gguf_types_for("masked-lm", "roberta") == gguf_types_for("mdlm", "qwen3") == ()
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    assert gguf_types_for("llada", "llama") == ()
    for name, quantization in ((path, "none"), (ORACLE / "llada", "q8_0")):
        with pytest.raises(PlaygroundError, match=r"make gguf.*\[gguf\]"):
            playground.load(name, quantization=quantization)


@pytest.fixture
def published(hub, tmp_path):
    (folder := tmp_path / "published" / "f32").mkdir(parents=True)
    hub.folders["tiny/llada-gguf"] = folder.parent
    return folder


def test_a_split_file_on_the_hub_is_sized_first_and_downloaded_once(hub, published, tmp_path):
    rewritten(tiny_file("llada"), published / "llada.gguf", split_max_tensors=12)
    name = "tiny/llada-gguf:f32/llada-00001-of-00002.gguf"
    loader = loader_for(name, LoadOptions())
    assert loader.bytes_needed == sum(part.stat().st_size for part in published.iterdir())
    assert not list((tmp_path / "cache").rglob("*.gguf"))
    loader.download()
    engine = loader.load()
    assert answer(engine) == answer(tiny_engine("llada"))
    assert engine.info.revision == "c" * 40

    hub.requests.clear()
    assert loader_for(name, LoadOptions()).bytes_needed == loader.bytes_needed
    assert hub.requests == []

    (published / "llada-00002-of-00002.gguf").unlink()
    with pytest.raises(PlaygroundError, match=r"00002-of-00002\.gguf is not beside it"):
        playground.load(published / "llada-00001-of-00002.gguf")


def test_a_wrong_file_on_the_hub_is_refused_before_its_download(hub, published, tmp_path):
    shutil.copy(tiny_file("llada"), published / "llada.gguf")
    rewritten(tiny_file("llada"), published / "llama.gguf", architecture="llama")
    with pytest.raises(PlaygroundError, match="autoregressive"):
        playground.load("tiny/llada-gguf:f32/llama.gguf")
    with pytest.raises(
        ModelUnavailableError, match=r"has no llada\.gguf\. It has f32/llada\.gguf, f32/llama"
    ):
        playground.load("tiny/llada-gguf:llada.gguf")
    hub.gated.add("tiny/llada-gguf")
    with pytest.raises(ModelUnavailableError, match="is gated"):
        playground.load("tiny/llada-gguf:f32/llada.gguf")
    assert not list((tmp_path / "cache").rglob("*.gguf"))


def test_diffusion_gemma_goes_to_a_runner_that_is_named(hub, published, monkeypatch):
    path = rewritten(tiny_file("llada"), published / "gemma.gguf", architecture="diffusion-gemma")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    for name in (path, "tiny/llada-gguf:f32/gemma.gguf"):
        with pytest.raises(PlaygroundError, match="is not a program that can be run"):
            playground.load(name, gemma_runner="no-such-runner")
