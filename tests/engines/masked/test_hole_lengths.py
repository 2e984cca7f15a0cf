"""Holes whose length the model chooses."""

from contextlib import closing
from itertools import islice

import pytest

import playground
from playground import PlaygroundError
from playground.engines.base import Request
from playground.engines.masked import hole_lengths
from playground.engines.masked.hole_lengths import lengths_to_try
from playground.settings.caps import most_passes
from playground.settings.holes import MOST_LENGTHS
from tests.support.oracle import FOLDERS, own_usage, tiny

CANVAS = "A[MASK*1..6], b[MASK*2] and[MASK*2..4]."
LONG = "Fill in. " * 25


def used(trace):
    return [cell for cell in trace.frames[-1].cells if cell.rule != "unused"]


def as_fixed_canvas(trace):
    return "".join(cell.piece if cell.state == "given" else "[MASK]" for cell in used(trace))


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("prompt", ["Fill in.", LONG], ids=["short", "long"])
def test_a_range_is_tried_and_then_runs_as_the_chosen_length_would(folder, prompt):
    engine, settings = tiny(folder), {"temperature": 0, "block_length": 4, "steps": 24, "seed": 0}
    trace = engine.generate(prompt, canvas=CANVAS, **settings)
    fixed = engine.generate(prompt, canvas=as_fixed_canvas(trace), **settings)
    assert [cell.token_id for cell in used(trace)] == fixed.frames[-1].token_ids
    assert (trace.text, trace.usage.completion_tokens) == (fixed.text, fixed.usage.completion_tokens)
    assert trace.usage.forward_passes - fixed.usage.forward_passes in ((6,) if prompt == LONG else (1, 2, 3))
    for step in (0, 1, 3, 6, 7) if prompt == LONG else (0, 1, 3):
        fork = engine.fork(trace, step)
        assert [frame.token_ids for frame in fork.frames] == [frame.token_ids for frame in trace.frames]
        assert own_usage(fork) == own_usage(trace)


@pytest.mark.parametrize("folder", FOLDERS)
def test_spreading_the_trials_over_steps_changes_no_token(folder, monkeypatch):
    engine, settings = tiny(folder), {"canvas": CANVAS, "temperature": 1, "seed": 0}
    spread = engine.generate(LONG, **settings)
    with monkeypatch.context() as patched:
        patched.setattr(hole_lengths, "_TOKENS_A_STEP", 10**6)
        at_once = engine.generate(LONG, **settings)
    assert at_once.frames[-1].token_ids == spread.frames[-1].token_ids
    # Traces of the first release chose in one step, however long the text.
    assert engine.fork(at_once, 2).frames[-1].token_ids == spread.frames[-1].token_ids


@pytest.mark.parametrize("folder", ["llada", "sdar"])
def test_a_step_that_tries_a_length_costs_no_more_than_another_and_may_be_the_last(folder, monkeypatch):
    engine, computed = tiny(folder), []
    predict = engine._denoiser.predict
    monkeypatch.setattr(
        engine._denoiser, "predict", lambda qs: computed.append(sum(len(q.window) for q in qs)) or predict(qs)
    )
    run = engine.begin(Request(LONG, {"canvas": "[MASK*1..16]."}))
    with closing(engine.frames(run)) as frames:
        assert [frame.step for frame in islice(frames, 4)] == [0, 1, 2, 3]
    assert (len(computed), run.trace.finish_reason) == (3, "cancelled")
    assert max(computed) <= run.trace.prompt_tokens + 17
    assert folder == "llada" or max(computed[1:]) < 17  # a block-causal model reads the prompt once


def test_a_pin_while_lengths_are_tried_starts_the_trials_again():
    engine = tiny("llada")
    trace = engine.generate(LONG, canvas="<[MASK*1..6]>[MASK]", seed=0)
    fork = engine.fork(trace, 3, pin={1: "12"})
    assert fork.text == engine.fork(trace, 0, pin={1: "12"}).text
    for step in range(4, len(fork.frames)):
        assert engine.fork(fork, step).frames[-1].token_ids == fork.frames[-1].token_ids


@pytest.mark.parametrize("canvas", [CANVAS, "[MASK*1..2]" * 10])
@pytest.mark.parametrize(("steps", "block_length"), [(1, 64), (5, 4)])
def test_the_bound_on_passes_counts_the_choice_of_lengths(canvas, steps, block_length):
    trace = tiny("llada").generate("Fill in.", canvas=canvas, steps=steps, block_length=block_length)
    assert trace.usage.forward_passes <= most_passes(trace.settings)


def test_it_repeats_from_its_file_and_in_a_batch(tmp_path):
    engine = tiny("llada")
    engine.generate("Fill in.", canvas=CANVAS, temperature=1, cache="dual").save(tmp_path / "run.json")
    trace = playground.open_trace(tmp_path / "run.json")
    again = engine.generate_many(["Other.", "Fill in."], **trace.settings)[1]
    assert again.frames[-1].token_ids == trace.frames[-1].token_ids


def test_pins_take_the_cells_that_they_need():
    engine = tiny("llada")
    trace = engine.generate("", canvas="<[MASK*1..6]>[MASK]", seed=0)
    assert engine.fork(trace, 0, pin={1: "12"}).text.startswith("<12>")
    for pin in ("123456", "12345678"):
        fork = engine.fork(trace, 1, pin={1: pin})
        assert fork.text.startswith(f"<{pin}>")
        assert engine.fork(fork, len(fork.frames) - 2).text == fork.text
    reopened = engine.fork(trace, len(trace.frames) - 1, remask=range(1, 7))
    assert len(used(reopened)) == trace.settings.length


def test_a_cell_after_unused_ones_is_inspected():
    engine = tiny("llada")
    trace = engine.generate("", canvas="<[MASK*1..40]>[MASK]", seed=0)
    assert len(used(trace)) < trace.settings.length
    assert engine.inspect(trace, 42).looks[-1].candidates[0].token_id == trace.frames[-1].token_ids[42]


@pytest.mark.parametrize(("least", "most"), [(1, 8), (1, 17), (1, 256), (100, 8000)])
def test_a_wide_range_tries_few_lengths(least, most):
    lengths = lengths_to_try(least, most)
    assert len(lengths) <= MOST_LENGTHS
    assert (lengths[:8], lengths[-1]) == (list(range(least, least + 8)), most)


@pytest.mark.parametrize("hole", ["[MASK*8..1]", "[MASK*0..3]", "[MASK*1..]", "[MASK*1..2]a" * 17])
def test_a_bad_range_is_refused(hole):
    with pytest.raises(PlaygroundError, match="range"):
        tiny("llada").generate("", canvas=hole)


def test_trained_weights_find_the_length(modernbert):
    trace = modernbert.generate("", canvas="The capital of France is [MASK*1..8]. It lies on the Seine.")
    assert trace.text == "The capital of France is Paris. It lies on the Seine."
