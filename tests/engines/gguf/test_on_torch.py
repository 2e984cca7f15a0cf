"""GGUF files on torch, against the gguf package's own reading of their weights."""

import sys
from math import prod

import gguf
import pytest
import torch

import playground
from playground import PlaygroundError
from playground.engines.gguf import stock_models
from playground.engines.gguf.checks import stored_bytes
from playground.engines.gguf.header import Header, TensorEntry
from playground.quantization.stored import StoredWeight
from playground.settings.loading import LoadOptions
from tests.support import gemma_gguf
from tests.support.gemma import full_size_skeleton, logits_of, stored_shapes, write_tiny_gemma
from tests.support.loaders import loader_for
from tests.support.oracle import cases, error_of, settings_of, tiny

WIDE = {
    "hidden_size": 256,
    "moe_intermediate_size": 96,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
}


@pytest.fixture
def without_llama_cpp(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "llama_cpp", None)


@pytest.fixture
def gemma_file(tmp_path):
    def write(file_type="Q8_0", metadata=None):
        folder = write_tiny_gemma(tmp_path / "gemma", full=True, **WIDE)
        return gemma_gguf.write_gemma_gguf(folder, tmp_path / "gemma.gguf", file_type, metadata)

    return write


@pytest.mark.parametrize("file_type", ["Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"])
def test_gemma_computes_what_the_files_weights_do_and_stays_quantized(
    gemma_file, file_type, without_llama_cpp
):
    without_llama_cpp()
    loader = loader_for(str(path := gemma_file(file_type)), LoadOptions(device="cpu"))
    loader.download()
    engine, widened = loader.load(), playground.load(path.parent / "gemma", device="cpu")
    ours, theirs = logits_of(engine), logits_of(widened)
    # The median, since rounding the scales may send a token to another expert.
    assert ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).median() < 3e-3
    assert engine.info.bytes_held == pytest.approx(loader.bytes_needed, rel=0.01)
    embeddings = 2 * 4 * 352 * 256  # in float32, with the output layer's copy
    assert engine.info.bytes_held - embeddings < 1.15 * path.stat().st_size


def test_gemmas_tokens_template_and_stops_are_the_checkpoints(gemma_file, hub, tmp_path):
    hub.folders["test/gemma-GGUF"] = gemma_file("F32").parent
    engine, original = (
        playground.load(n, device="cpu") for n in ("test/gemma-GGUF:gemma.gguf", tmp_path / "gemma")
    )
    for more in ({}, {"raw": True}, {"thinking": True}, {"choices": ["a b", "é"]}):
        ours, theirs = (
            e.generate("a b é你\n", seed=1, steps=4, length=16, **more) for e in (engine, original)
        )
        assert (ours.text, ours.usage, ours.frames[-1].token_ids) == (
            theirs.text,
            theirs.usage,
            theirs.frames[-1].token_ids,
        )
    assert (engine._stop_ids, engine.info.takes_pictures) == (original._stop_ids, False)


def test_the_files_sampler_settings_are_the_defaults(gemma_file):
    stated = {"diffusion.eb_max_steps": 5, "diffusion.eb_t_max": 1.1, "diffusion.eb_entropy_bound": 0.3}
    settings = playground.load(gemma_file(metadata=stated), device="cpu").resolve({})
    assert [settings[name] for name in ("steps", "temperature", "entropy_bound")] == [5, 1.1, 0.3]


@pytest.mark.parametrize(
    ("file_type", "metadata", "options", "words"),
    [
        ("Q8_0", {"diffusion.canvas_length": None}, {}, "lacks 'diffusion.canvas_length'"),
        ("Q8_0", {"diffusion-gemma.expert_count": 4}, {}, "wrong shape"),
        ("MXFP4", None, {}, "as MXFP4, and torch reads only Q4_0"),
        ("Q8_0", None, {"quantization": "int4"}, "cannot become int4"),
        ("Q8_0", None, {"gpu_layers": 3}, "is for llama.cpp"),
        ("Q8_0", None, {"family": "dream"}, "family must be diffusion-gemma"),
    ],
)
def test_what_cannot_run_is_refused_with_the_cause(gemma_file, file_type, metadata, options, words):
    with pytest.raises(PlaygroundError, match=words):
        playground.load(gemma_file(file_type, metadata), device="cpu", **options)


def test_the_published_q4_k_m_file_has_every_tensor_and_fits_a_card_of_24_gb(tmp_path):
    skeleton, path = full_size_skeleton(), tmp_path / "divisors"
    gemma_gguf.rope_divisors(512).tofile(path)
    shapes = {
        own: shape for name, shape in stored_shapes(skeleton).items() if (own := gemma_gguf.gguf_name(name))
    }
    tensors = {
        name: TensorEntry(tuple(shape), gemma_gguf.type_of(name, shape, "Q4_K_M"), path, 0)
        for name, shape in (shapes | {"rope_freqs.weight": (256,)}).items()
    }
    assert len(tensors) == 692
    assert sum(map(stored_bytes, tensors.values())) == pytest.approx(16.8e9, rel=0.01)

    header = Header(
        {"general.architecture": "diffusion-gemma"} | gemma_gguf.sizes_in_metadata(skeleton.config), tensors
    )
    config = stock_models.gemma_config("file", header)
    assert config.text_config.rope_parameters == skeleton.config.text_config.rope_parameters
    with torch.device("meta"):
        rebuilt = type(skeleton)(config)
    entries = stock_models.gemma_tensors("file", header, rebuilt.state_dict())
    assert {name: entry.shape for name, entry in entries.items()} == stored_shapes(rebuilt)
    kept = {
        name for name, entry in entries.items() if isinstance(entry, StoredWeight) and "embed" not in name
    }
    held = sum(entry.bytes_held if name in kept else 2 * prod(entry.shape) for name, entry in entries.items())
    assert held == pytest.approx(18.8e9, rel=0.005)


@pytest.mark.parametrize("folder", ["llada", "llada-moe", "dream"])
def test_without_llama_cpp_a_masked_file_gives_the_checkpoints_run(folder, without_llama_cpp):
    from tests.support.gguf_files import tiny_file

    exact, rounded = tiny_file(folder), tiny_file(folder, "q8_0")
    without_llama_cpp()
    engine, case = playground.load(exact, device="cpu"), cases(folder)[0]
    ours, theirs = (e.generate(case["messages"], **settings_of(case)) for e in (engine, tiny(folder)))
    assert [frame.token_ids for frame in ours.frames] == [frame.token_ids for frame in theirs.frames]
    assert "cache" in engine.controls
    quantized = playground.load(rounded, device="cpu")
    assert 1e-4 < error_of(quantized, folder) < 0.05
    assert quantized.info.bytes_held < engine.info.bytes_held
    assert gguf.GGMLQuantizationType.Q8_0 in {t.tensor_type for t in gguf.GGUFReader(rounded).tensors}
