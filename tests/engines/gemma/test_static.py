"""DiffusionGemma's static step and fused sampler: as far as a CPU can prove them, and on a card."""

from copy import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, DiffusionGemmaConfig

import playground
from playground import quantization
from playground.devices import triton_support
from playground.engines.base import Request
from playground.engines.gemma import denoiser
from playground.engines.gemma.denoiser import GemmaDenoiser
from playground.engines.gemma.static import StaticGemmaDenoiser, shares_its_weights
from playground.engines.masked.static.check import check_agreement
from playground.sampling import tempering
from playground.sampling.draws import InverseDraw
from tests.support import gemma_gguf
from tests.support.fake_card import CARD, counted_copies, fake_card
from tests.support.gemma import full_size_config, logits_of, write_tiny_gemma
from tests.support.static import TapeRecorder, as_on_a_card

SHORT = {"length": 20, "steps": 9, "seed": 1, "entropy_bound": 3, "early_stop": False}
PICTURE = [{"role": "user", "content": [{"type": "image", "image": Image.new("RGB", (30, 20), "red")}]}]
REQUESTS = [
    Request("Name a boat that sails far away", SHORT),
    Request(PICTURE, SHORT | {"block_length": 5}),
    Request("Hi", SHORT | {"length": None, "canvas": "ab [MASK*1..3] cdefghijklmnopq[MASK*6]."}),
    Request("Hi", {"length": 12, "steps": 6, "seed": 2, "regex": "[a-z]{9}"}),
]


def with_denoiser(engine, other, **changes):
    engine = copy(engine)
    engine._denoiser = other
    engine._renoising = replace(engine._renoising, expected_embeddings=other.expected_embeddings, **changes)
    return engine


def together(engine):
    runs = [engine.begin(request) for request in REQUESTS]
    while going := [run for run in runs if not run.finished]:
        engine.step(going)
    return [[frame.token_ids for frame in run.trace.frames] for run in runs]


@pytest.mark.parametrize("slots", [512, 128])
def test_replayed_graphs_give_the_eager_runs_also_beside_those_that_find_no_room(folder, slots, monkeypatch):
    monkeypatch.setattr(denoiser, "READ_AT_ONCE", 20)
    eager, recorder = as_on_a_card(folder), TapeRecorder()
    static = StaticGemmaDenoiser(eager._denoiser._model, slots, recorder)
    assert together(with_denoiser(eager, static)) == together(eager)
    assert sum(tape.replays for tape in recorder.tapes) > 3 * len(recorder.tapes) > 0


def test_a_pass_is_one_replay_and_so_is_reading_a_finished_block(folder):
    eager, recorder = as_on_a_card(folder), TapeRecorder()
    engine = with_denoiser(eager, StaticGemmaDenoiser(eager._denoiser._model, 64, recorder))
    passes = engine.generate([2, 20], **SHORT).usage.forward_passes
    assert [tape.replays for tape in recorder.tapes] == [passes + 3]


def test_an_encoder_with_weights_of_its_own_is_not_taken_for_the_decoder(folder):
    for model in (e._denoiser._model for e in (playground.load(folder, device="cpu"), as_on_a_card(folder))):
        assert shares_its_weights(model)
    projection = model.model.encoder.language_model.layers[1].self_attn.q_proj
    projection.weight = torch.nn.Parameter(projection.weight.clone())
    assert not shares_its_weights(model)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["none", "int4", "gguf"])
def test_one_unbroken_compilation_serves_each_kind_of_layer(folder, form, tmp_path):
    if form == "gguf":
        path = gemma_gguf.write_gemma_gguf(write_tiny_gemma(tmp_path), tmp_path / "gemma.gguf", "Q8_0")
    eager = (playground.load(path, device="cpu") if form == "gguf" else as_on_a_card(folder, form))._denoiser
    graphs = []
    compiler = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    static = StaticGemmaDenoiser(eager._model, 256, lambda work: work() or work, compiler)
    check_agreement(static, eager, 300, torch.float32)
    with torch.inference_mode():
        static.record_buckets()
    assert len(graphs) == 2


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["none", "int8"])
def test_at_full_size_on_a_fake_card_a_pass_copies_once_each_way(folder, scheme, monkeypatch):
    monkeypatch.setattr(triton_support, "why_no_triton", lambda card: None)
    tiny = playground.load(folder, device="cpu")
    with fake_card():
        with CARD:
            config = DiffusionGemmaConfig(**full_size_config())
            model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).requires_grad_(
                False
            )
        quantization.quantize(model.model.decoder, scheme, CARD)
        static = StaticGemmaDenoiser(model, 4096, lambda work: work)
        engine = with_denoiser(tiny, static, draws_in_sequence=False, stable_passes=9)
        engine.info = replace(engine.info, context=4096)
        runs = [engine.start(Request([2] * n, {"length": 256, "block_length": 256})) for n in (5, 600)]
        for is_first in (True, False):
            with counted_copies() as copies:
                engine.step(runs)
            assert copies["to the host"] == 1
            assert is_first or copies["to the card"] == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("width", "temperature"), [(320, 0.8), (9000, 0.4), (9000, 2.0), (8192, 0.002)])
def test_the_fused_sampler_equals_the_plain_one(device, width, temperature):
    """On a CPU, in Triton's interpreter."""
    pytest.importorskip("triton")
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the card runs it")
    generator = torch.Generator().manual_seed(0)
    logits = (5 * torch.randn(6, width, generator=generator)).to(device)
    for draw in (None, InverseDraw(torch.rand(6, generator=generator).to)):
        ours = tempering.temper_on_triton(logits.clone(), temperature, draw, 30.0)
        torch.testing.assert_close(
            ours, tempering.temper(logits.clone(), temperature, draw, 30.0), atol=2e-4, rtol=0
        )
    assert not tempering.kernel_failure.__wrapped__(torch.device(device), torch.float16)
    logits[2, 7] = torch.nan
    assert tempering.temper_on_triton(logits, temperature, draw, 30.0).proposals[:, 2].isnan().any()


def test_a_run_on_the_fused_sampler_has_the_same_tokens(folder):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("Triton interprets only without a card")
    engine = playground.load(folder, device="cpu")
    plain, fused = (
        with_denoiser(engine, engine._denoiser, draws_in_sequence=False, has_kernel=on).generate(
            "Hi", **SHORT
        )
        for on in (False, True)
    )
    assert [frame.token_ids for frame in fused.frames] == [frame.token_ids for frame in plain.frames]


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["none", "int8", "gguf"])
def test_on_a_card_it_runs_as_graphs_with_the_cpus_logits(folder, form, tmp_path):
    if form == "gguf":
        folder = gemma_gguf.write_gemma_gguf(write_tiny_gemma(tmp_path), tmp_path / "gemma.gguf", "Q8_0")
    scheme = "none" if form == "gguf" else form
    engine = playground.load(folder, device="cuda", dtype="float32", quantization=scheme)
    assert (type(engine._denoiser) is GemmaDenoiser) == bool(triton_support.why_no_triton(CARD))
    ours, theirs = logits_of(engine).cpu(), logits_of(playground.load(folder, device="cpu"))
    assert ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).median() < (0.1 if form == "int8" else 1e-3)
    trace = engine.generate("Hi", **SHORT)
    assert engine.fork(trace, 4).frames[-1].token_ids == trace.frames[-1].token_ids
