"""Holes whose length the model chooses."""

import pytest

import playground
from playground import PlaygroundError
from playground.engines.masked.hole_lengths import MOST_LENGTHS, lengths_to_try
from playground.settings.caps import most_passes
from tests.support.oracle import FOLDERS, tiny

CANVAS = "A[MASK*1..6], b[MASK*2] and[MASK*2..4]."


def used(trace):
    return [cell for cell in trace.frames[-1].cells if cell.rule != "unused"]


def as_fixed_canvas(trace):
    return "".join(cell.piece if cell.state == "given" else "[MASK]" for cell in used(trace))


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_range_costs_one_pass_and_then_runs_as_the_chosen_length_would(folder):
    engine, settings = tiny(folder), {"temperature": 0, "block_length": 4, "steps": 24, "seed": 0}
    trace = engine.generate("Fill in.", canvas=CANVAS, **settings)
    fixed = engine.generate("Fill in.", canvas=as_fixed_canvas(trace), **settings)
    assert [cell.token_id for cell in used(trace)] == fixed.frames[-1].token_ids
    assert (trace.text, trace.usage.completion_tokens) == (fixed.text, fixed.usage.completion_tokens)
    assert trace.usage.forward_passes == fixed.usage.forward_passes + 1
    for step in (0, 1, 3):
        assert engine.fork(trace, step).frames[-1].token_ids == trace.frames[-1].token_ids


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
