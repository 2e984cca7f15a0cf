"""Blocks that are opened by the text before them, filled in parts, or drafted and verified."""

import copy
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.engines.base import Request
from playground.sampling.denoiser import Query
from playground.settings.caps import Caps, most_passes
from tests.support.batches import REQUESTS, check_batch_equals_alone
from tests.support.oracle import cases, settings_of, tiny
from tests.support.static import static_engine

NEMOTRON, FAST_DLLM = "nemotron-diffusion", "fast-dllm-v2"
PROMPT = "List the wet star."
SPECULATING = [Request(r.prompt, {**r.settings, "speculate": n != 2}) for n, r in enumerate(REQUESTS)]


def story(trace):
    return [(f.token_ids, [cell.state for cell in f.cells], f.text) for f in trace.frames], trace.usage


class CheckedCache:
    """Holds every cached pass to the same pass computed afresh."""

    def __init__(self, denoiser):
        self._denoiser = denoiser

    def predict(self, queries):
        afresh = [replace(query, window=range(len(query.tokens)), cache=None) for query in queries]
        logits = self._denoiser.predict([*queries, *afresh])
        torch.testing.assert_close(logits[: len(queries)], logits[len(queries) :], atol=1e-3, rtol=0)
        return logits[: len(queries)]


@pytest.mark.parametrize("case", [c for c in cases(NEMOTRON) if "drafts" in c], ids=lambda case: case["name"])
def test_the_frames_show_the_authors_drafts_and_what_became_of_them(case):
    frames = tiny(NEMOTRON).generate(case["prompt_ids"], **settings_of(case)).frames
    verifying = [
        (before, after)
        for before, after in pairwise(frames)
        if any(cell.rule in ("verified", "corrected") for _, cell in after.delta.cells)
    ]
    assert len(verifying) >= len(case["drafts"])
    for (before, after), draft in zip(verifying, case["drafts"], strict=False):
        start, stop = after.delta.span
        if start + len(draft) <= case["params"]["gen_length"]:  # else the authors fill what we never show
            assert before.token_ids[start:stop] == draft
            assert [cell.state for cell in before.cells[start + 1 : stop]] == ["draft"] * (len(draft) - 1)
        for old, new in zip(before.cells[start + 1 : stop], after.cells[start + 1 : stop], strict=True):
            kept = "verified" if old.token_id == new.token_id else "corrected"
            assert (new.state, new.rule) in (("final", kept), ("noise", None))
    assert any(cell.state == "noise" for _, after in verifying for _, cell in after.delta.cells)


@torch.inference_mode()
def test_speculation_writes_what_the_model_writes_left_to_right_in_any_blocks():
    engine, tokens = tiny(NEMOTRON), list(cases(NEMOTRON)[5]["prompt_ids"])
    prompt = list(tokens)
    for _ in range(13):
        [logits] = engine._denoiser.predict(
            [Query(tokens, [len(tokens) - 1], range(len(tokens)), None, 1, 999)]
        )
        tokens.append(int(logits.argmax()))
    for more in (
        {"block_length": 1},
        {"block_length": 5},
        {"steps": 1},
        {"rule": "remask", "block_length": 3},
    ):
        trace = engine.generate(prompt, length=13, speculate=True, early_stop=False, **more)
        assert trace.frames[-1].token_ids == tokens[len(prompt) :]


def test_speculation_drafts_in_one_pass_unless_told_otherwise():
    assert tiny(NEMOTRON).resolve({"speculate": True, "preset": "fast"})["threshold"] == 0
    assert tiny(NEMOTRON).resolve({"speculate": True, "threshold": 0.5})["threshold"] == 0.5
    with pytest.raises(PlaygroundError, match="Speculate with threshold 0"):
        tiny(NEMOTRON).start(Request("Hi", {"speculate": True, "threshold": 0.5}, caps=Caps(64, 64)))


@pytest.mark.parametrize("make", [tiny, pytest.param(static_engine, marks=pytest.mark.slow)])
def test_speculating_runs_share_a_batch_with_others(make):
    check_batch_equals_alone(make(NEMOTRON), SPECULATING)


def test_parts_are_filled_left_to_right_and_give_way_to_the_steps():
    def first_steps(**more):
        trace = tiny(FAST_DLLM).generate(
            [1] * 8, length=8, block_length=8, threshold=0, early_stop=False, **more
        )
        return [[p for p, cell in f.delta.cells if cell.state == "final"] for f in trace.frames[1:]]

    assert first_steps(sub_block_length=3) == [[0], [1, 2], [3, 4, 5], [6, 7]]
    assert first_steps(sub_block_length="off") == [[0], [1, 2, 3, 4, 5, 6, 7]]
    assert first_steps(sub_block_length=3, steps=3) == [[0], [1, 2, 3, 4, 5], [6, 7]]


def test_a_short_answer_is_the_start_of_a_long_one_and_fills_its_length():
    short, long = (tiny(FAST_DLLM).generate(PROMPT, length=n, early_stop=False) for n in (4, 40))
    assert short.frames[-1].token_ids == long.frames[-1].token_ids[:4]
    assert {cell.state for cell in long.frames[-1].cells} == {"final"}


@pytest.mark.parametrize(("folder", "kinds"), [(FAST_DLLM, 1), (NEMOTRON, 2)])
def test_only_nemotron_draws_its_openers(folder, kinds):
    runs = (tiny(folder).generate([1] * 32, length=1, temperature=2, seed=seed) for seed in range(12))
    assert min(len({trace.frames[-1].token_ids[0] for trace in runs}), 2) == kinds


@pytest.mark.parametrize(
    ("folder", "setting"),
    [("llada", {"speculate": True}), (FAST_DLLM, {"speculate": True}), (NEMOTRON, {"sub_block_length": 4})],
)
def test_other_families_refuse_these_settings(folder, setting):
    with pytest.raises(PlaygroundError, match=f"cannot honour {next(iter(setting))}"):
        tiny(folder).generate("Hi", **setting)


@settings(max_examples=20)
@given(
    st.sampled_from([(NEMOTRON, {}), (NEMOTRON, {"speculate": True}), (FAST_DLLM, {"sub_block_length": 2})]),
    st.sampled_from([[], [7], [7, 8, 9, 10]]),
    st.sampled_from(["[MASK]", "[MASK*9]", "a[MASK*2]b[MASK*4]", "[MASK*3]abc[MASK]d"]),
    st.fixed_dictionaries(
        {
            "block_length": st.integers(1, 6),
            "steps": st.integers(1, 12),
            "temperature": st.sampled_from([0, 1]),
        },
        optional={
            "threshold": st.sampled_from(["off", 0.3]),
            "rule": st.sampled_from(["remask", "stability"]),
            "cfg_scale": st.just(1),
            "frequency_penalty": st.just(1),
        },
    ),
    st.data(),
)
def test_any_run_ends_clean_with_an_exact_cache_and_can_be_forked(family, prompt, canvas, values, data):
    engine = copy.copy(tiny(family[0]))
    engine._denoiser = CheckedCache(engine._denoiser)
    trace = engine.generate(prompt, canvas=canvas, early_stop=False, seed=0, **family[1], **values)
    frames, positions = trace.frames, st.integers(0, trace.settings.length - 1)
    # A grid that counts from the prompt's start may have one block more.
    assert len(frames) - 1 <= most_passes(trace.settings) * (2 if family[0] == FAST_DLLM else 1)
    assert {cell.state for cell in frames[-1].cells} <= {"given", "final"}
    for before, after in pairwise(frames):
        assert after.text.startswith(before.text)
        pairs = zip(before.cells, after.cells, strict=True)
        assert all(old.token_id == new.token_id for old, new in pairs if old.state in ("given", "final"))
    step = data.draw(st.integers(0, len(frames) - 1))
    assert story(engine.fork(trace, step)) == story(trace)
    fork = engine.fork(trace, step, pin={data.draw(positions): 5}, remask=[data.draw(positions)])
    assert {cell.state for cell in fork.frames[-1].cells} <= {"given", "final"}
    assert story(engine.fork(fork, data.draw(st.integers(step + 1, len(fork.frames) - 1)))) == story(fork)
    position = data.draw(positions)
    inspection = engine.inspect(trace, position)
    assert inspection.committed_at in (0, *(look.step for look in inspection.looks))


@torch.inference_mode()
@pytest.mark.parametrize(("folder", "shift", "block"), [(NEMOTRON, 0, 1), (FAST_DLLM, 1, 32)])
def test_a_score_counts_every_mask_of_a_block_and_not_its_opener_alone(folder, shift, block):
    engine, prompt, mask = tiny(folder), [11] * 32, tiny(folder)._ids.mask

    def likelihood(canvas, position, token):
        seen = [*prompt, *canvas, *[mask] * (block - 2)]
        query = Query(seen, [32 + position - shift], range(len(seen)), None, block, 32)
        return float(engine._denoiser.predict([query])[0].log_softmax(-1)[0, token])

    forwards = likelihood([mask, mask], 0, 40) + likelihood([40, mask], 1, 50)
    backwards = likelihood([mask, mask], 1, 50) + likelihood([mask, 50], 0, 40)
    assert engine.score(prompt, [40, 50]) == pytest.approx((forwards + backwards) / 2, abs=1e-3)
