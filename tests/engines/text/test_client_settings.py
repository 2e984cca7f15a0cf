"""Thinking, penalties and ceilings, on the engines themselves."""

import json
from collections import Counter

import pytest
import torch
from transformers import MinPLogitsWarper, RepetitionPenaltyLogitsProcessor

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import propose
from playground.sampling.traits import SamplerTraits
from playground.sampling.upload import Upload
from playground.settings.caps import Caps
from playground.settings.text import TextSettings
from tests.support.causal import write_tiny_causal
from tests.support.oracle import ORACLE, tiny


def seen(engine, prompt, **settings):
    return engine._set_up(Request(prompt, settings)).prompt.text


@pytest.mark.parametrize(
    ("folder", "by_default", "on", "off"),
    [
        ("sdar", True, "assistant\n", "</think>\n\n"),
        ("a2d-qwen3-mdlm", False, "assistant\n", "</think>\n\n"),
        ("nemotron-diffusion", False, "<think>\n", "<think></think>"),
    ],
)
def test_thinking_switches_the_template_and_keeps_each_default(folder, by_default, on, off):
    engine = tiny(folder)
    assert seen(engine, "Hi", thinking=True).endswith(on)
    assert seen(engine, "Hi", thinking=False).endswith(off)
    assert seen(engine, "Hi").endswith(on if by_default else off)
    trace = engine.generate("Hi", length=4, seed=0, thinking=not by_default)
    assert engine.fork(trace, 1).frames[-1].token_ids == trace.frames[-1].token_ids


def test_thinking_is_refused_where_it_could_have_no_effect():
    assert "thinking" not in tiny("llada").controls
    for folder, raw in (("llada", False), ("nemotron-diffusion", True)):
        with pytest.raises(PlaygroundError, match="thinking"):
            tiny(folder).generate("Hi", raw=raw, thinking=True)


def test_the_baseline_thinks_and_takes_penalties(tmp_path):
    write_tiny_causal(tmp_path, "llama")
    template = (ORACLE / "nemotron-diffusion" / "chat_template.jinja").read_text()
    (tmp_path / "chat_template.jinja").write_text(template)
    with playground.load(tmp_path, device="cpu") as engine:
        thought = engine.generate("Hi", length=6, thinking=True, logit_bias={40: 100})
        varied = engine.generate("Hi", length=24, presence_penalty=10, eos_penalty=100)
        listed = engine.complete(Request("Hi", {"length": 1}, alternatives=2)).frames[-1]
    [(_, (best, second))] = listed.delta.alternatives
    assert best[1] == pytest.approx(listed.cells[0].confidence) and best[1] > second[1]
    assert (thought.text, len(thought.reasoning), thought.frames[-1].token_ids) == ("", 6, [40] * 6)
    assert len(set(varied.frames[-1].token_ids)) == 24


def processed(logits, **settings):
    logits, so_far = (
        logits.clone(),
        TextSoFar(TextSettings(**settings), Counter({1: 3, 2: 0, 3: 1}), (), [0, 4]),
    )
    for process in processors_for(so_far, Upload()):
        process(logits)
    return logits


def test_penalties_and_min_p_are_as_in_other_servers():
    logits = torch.tensor([[2.0, -1.0, 0.5, 3.0, -2.0, 1.0]])
    theirs = RepetitionPenaltyLogitsProcessor(1.5)(torch.tensor([[0, 4, 1, 3]]), logits)
    assert torch.equal(processed(logits, repetition_penalty=1.5), theirs)
    assert (processed(logits, presence_penalty=0.5) - logits).tolist() == [[0, -0.5, 0, -0.5, 0, 0]]
    assert (processed(logits, logit_bias="5=-2, 0=1") - logits).tolist() == [[1, 0, 0, 0, 0, -2]]

    settings, draws = TextSettings(temperature=2, min_p=0.3), torch.linspace(0, 0.999, 200)
    drawn = propose(
        logits.repeat(200, 1), torch.tensor([], dtype=torch.long), draws, settings, SamplerTraits()
    )[0]
    assert set(drawn.tolist()) == set(
        MinPLogitsWarper(0.3)(None, logits / 2)[0].isfinite().nonzero()[:, 0].tolist()
    )


@pytest.mark.parametrize("bias", [{"a": 1}, {"1": 101}, {"1": True}, {"320": 1}, [1]])
def test_a_bad_bias_is_refused(bias):
    with pytest.raises(PlaygroundError, match="logit_bias"):
        tiny("llada").generate("Hi", logit_bias=bias)


@pytest.mark.parametrize("folder", ["llada", "dream", "sdar", "fast-dllm-v2", "modernbert"])
def test_a_ceiling_is_lowered_to_the_longest_length_that_fits(folder):
    engine = tiny(folder)
    length = engine.begin(Request("Hi", ceiling=8192)).settings.length
    assert engine.begin(Request("Hi", {"length": length})).settings.length == length
    with pytest.raises(PlaygroundError, match="context"):
        engine.begin(Request("Hi", {"length": length + engine.resolve({})["block_length"]}))
    assert engine.begin(Request("Hi", ceiling=8192, caps=Caps(length=20))).settings.length == 20


@pytest.mark.parametrize("folder", ["llada", "dream"])
def test_above_1024_the_model_sees_a_stretch_at_a_time(copy_of, folder):
    config = copy_of(folder) / "config.json"
    longer = dict.fromkeys(("max_sequence_length", "max_position_embeddings"), 4096)
    config.write_text(json.dumps(json.loads(config.read_text()) | longer))
    with playground.load(config.parent, device="cpu") as engine:

        def masks_seen(request):
            run = engine.begin(request)
            return run.sampler.queries(Upload())[0].tokens.count(engine._ids.mask), run.settings.length

        assert masks_seen(Request("Hi", ceiling=1024)) == (1024, 1024)
        assert masks_seen(Request("Hi", ceiling=3000)) == (256, 3000)
        assert masks_seen(Request("Hi", {"length": 3000})) == (3000, 3000)


def test_a_model_that_cannot_stop_keeps_its_own_length_under_a_high_ceiling(modernbert):
    assert modernbert.begin(Request("Hi", ceiling=4096)).settings.length == modernbert.resolve({})["length"]
