"""A prompt's start is read once, and the answer is that of a cold start."""

from random import Random

import pytest
import torch
from PIL import Image

import playground
from playground.engines.base import Request
from playground.engines.gemma import denoiser as gemma_denoiser
from playground.engines.gemma.static import StaticGemmaDenoiser
from tests.support.causal import write_tiny_causal
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import ORACLE
from tests.support.static import TapeRecorder, as_on_a_card, static_engine

BLOCK_CAUSAL = ["sdar", "llada2-moe", "fast-dllm-v2", "nemotron-diffusion", "a2d-qwen3-bd3lm"]
SHORT = {"length": 8, "seed": 1, "early_stop": False}
HISTORY = [Random(n).randrange(10, 250) for n in range(90)]


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return write_tiny_gemma(tmp_path_factory.mktemp("gemma"), full=True)


@pytest.fixture
def load(tmp_path, gemma):
    def load(name):
        if name in ("llama", "mistral", "mamba"):
            write_tiny_causal(tmp_path, name)
            return playground.load(tmp_path, device="cpu")
        if name == "static gemma":
            engine = as_on_a_card(gemma)
            engine._denoiser = StaticGemmaDenoiser(engine._denoiser._model, 512, TapeRecorder())
            return engine
        if name == "static sdar":
            return static_engine("sdar")
        return playground.load(gemma if name == "gemma" else ORACLE / name, device="cpu")

    return load


def cold(engine, prompt, **settings):
    run = engine.begin(Request(prompt, SHORT | settings))
    list(engine.frames(run))
    assert run.trace.usage.cached_tokens == 0
    return run.trace


def assert_same(warm, cold):
    assert [frame.token_ids for frame in warm.frames] == [frame.token_ids for frame in cold.frames]
    ours, theirs = ([cell.confidence for cell in trace.frames[-1].cells] for trace in (warm, cold))
    assert ours == pytest.approx(theirs, abs=2e-4)


@pytest.mark.parametrize("name", [*BLOCK_CAUSAL, "static sdar", "gemma", "static gemma", "llama", "mistral"])
def test_any_sequence_of_prompts_gives_the_answers_of_cold_starts(name, load, monkeypatch):
    monkeypatch.setattr(gemma_denoiser, "_SPARE", 12)
    engine, random, prompt, reused = load(name), Random(0), HISTORY[:40], []
    settings = {"block_length": 4} if name in BLOCK_CAUSAL else {}
    for _ in range(12):
        warm = engine.generate(prompt, **SHORT, **settings)
        assert_same(warm, cold(engine, prompt, **settings))
        reused.append(warm.usage.cached_tokens)
        kept = max(len(prompt) - random.choice([0, 0, 1, 3, 10, 25]), 20)
        prompt = [*prompt[:kept], *(random.randrange(10, 250) for _ in range(random.randrange(14)))]
    assert reused[0] == 0 and sum(map(bool, reused)) >= 3


@pytest.mark.parametrize(
    ("name", "reused"), [("sdar", 68), ("nemotron-diffusion", 70), ("gemma", 70), ("llama", 70)]
)
def test_a_later_turn_computes_only_what_is_new(name, reused, load):
    engine, settings = load(name), SHORT | ({"block_length": 4} if name == "sdar" else {})
    engine.generate(HISTORY[:70], **settings)
    model, rows = getattr(engine, "_model", None) or engine._denoiser._model, []
    for layer in (module for path, module in model.named_modules() if path.endswith("layers.0.mlp")):
        layer.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[1]))
    assert engine.generate(HISTORY, **settings).usage.cached_tokens == reused
    assert 0 < max(rows) <= len(HISTORY) - reused + SHORT["length"]


@pytest.mark.parametrize("name", ["llada", "dream", "mamba"])
def test_nothing_is_kept_where_that_would_not_be_exact(name, load):
    engine = load(name)
    assert [engine.generate(HISTORY, **SHORT).usage.cached_tokens for _ in range(2)] == [0, 0]
    assert engine.prefixes.bytes_held == 0


def test_another_block_length_reads_the_prompt_anew(load):
    engine = load("sdar")
    engine.generate(HISTORY, **SHORT, block_length=4)
    assert_same(engine.generate(HISTORY, **SHORT, block_length=8), cold(engine, HISTORY, block_length=8))


@pytest.mark.parametrize("name", ["sdar", "static sdar", "gemma"])
def test_runs_that_begin_together_read_their_common_start_once(name, load):
    engine, prompts = load(name), [[*HISTORY[:80], *[token] * 5] for token in (11, 12, 13)]
    traces = engine.generate_many([*prompts, HISTORY[::-1]], **SHORT)
    assert [trace.usage.cached_tokens for trace in traces] == [0, 80, 80, 0]
    for trace in traces:
        assert_same(trace, cold(engine, trace.prompt))


@pytest.mark.parametrize("name", ["sdar", "gemma", "llama"])
def test_a_fork_begins_from_its_parents_prompt(name, load):
    engine = load(name)
    parent = engine.generate(HISTORY, **SHORT)
    fork = engine.fork(parent, 1)
    assert fork.usage.cached_tokens >= 88
    assert_same(fork, parent)


def test_a_picture_is_reused_only_for_the_same_pixels(load):
    def about(colour):
        picture = {"type": "image", "image": Image.new("RGB", (30, 20), colour)}
        return [{"role": "user", "content": [picture, {"type": "text", "text": "What is it?"}]}]

    engine = load("gemma")
    first, again, other = (engine.generate(about(colour), **SHORT) for colour in ("red", "red", "blue"))
    assert again.usage.cached_tokens == first.usage.prompt_tokens and other.usage.cached_tokens == 0
    assert_same(again, first)
    assert_same(other, cold(engine, about("blue")))


def test_the_least_recently_used_prompt_makes_room(load):
    engine, prompts = load("llama"), [[token, *HISTORY] for token in (11, 12, 13)]
    engine.generate(prompts[0], **SHORT)
    engine.keep_prompts_within(room := 2 * engine.prefixes.bytes_held)
    reused = [bool(engine.generate(prompts[n], **SHORT).usage.cached_tokens) for n in (1, 0, 2, 0, 1)]
    assert reused == [False, True, False, True, False] and engine.prefixes.bytes_held <= room


@pytest.mark.parametrize("name", ["sdar", "llama"])
def test_kept_prompts_are_dropped_before_a_run_fails_for_memory(name, load):
    engine = load(name)
    expected = engine.generate(HISTORY, **SHORT)
    failures = []

    def fail_once(*_):
        if not failures:
            failures.append(engine.prefixes.bytes_held)
            raise torch.OutOfMemoryError

    model = getattr(engine, "_model", None) or engine._denoiser._model
    model.model.layers[-1].register_forward_pre_hook(fail_once)
    assert_same(engine.generate(HISTORY, **SHORT), expected)
    assert failures[0] > 0


def test_a_later_turn_on_trained_weights():
    system = {"role": "system", "content": "You answer in one word. " * 30}
    chat = [system, {"role": "user", "content": "What is the capital of France?"}]
    with playground.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu") as engine:
        first = engine.generate(chat, length=8, temperature=0)
        chat += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "And of Italy?"}]
        later = engine.generate(chat, **SHORT, temperature=0)
        assert later.usage.cached_tokens == first.usage.prompt_tokens and "Rome" in later.text
        assert_same(later, cold(engine, chat, temperature=0))
