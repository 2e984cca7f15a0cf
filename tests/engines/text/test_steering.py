"""Forking and inspecting, from Python."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import PlaygroundError
from tests.support.oracle import FOLDERS, own_usage, tiny
from tests.support.strategies import SETTINGS

CAPITAL = "The capital of France is [MASK]. It is famous for its [MASK]."


def story(trace):
    return (
        [(frame.step, frame.token_ids, frame.text) for frame in trace.frames],
        trace.finish_reason,
        own_usage(trace),
    )


def run(folder, length, values):
    engine = tiny(folder)
    honoured = {name: value for name, value in values.items() if name in engine.controls}
    return engine, engine.generate("Name a boat.", length=length, **honoured)


@settings(max_examples=40)
@given(st.sampled_from(FOLDERS), st.integers(1, 24), SETTINGS, st.data())
def test_a_fork_without_edits_ends_as_its_parent_did_and_so_does_a_fork_of_a_fork(
    folder, length, values, data
):
    engine, parent = run(folder, length, values)
    assert story(engine.fork(parent, data.draw(st.integers(0, len(parent.frames) - 1)))) == story(parent)

    step, positions = data.draw(st.integers(0, len(parent.frames) - 1)), st.integers(0, length - 1)
    pin, remask = (
        data.draw(st.dictionaries(positions, st.integers(0, 255), max_size=2)),
        data.draw(st.lists(positions, min_size=1, max_size=4)),
    )
    fork = engine.fork(parent, step, pin=pin, remask=remask)
    assert story(fork)[0][: step + 1] == story(parent)[0][: step + 1]
    edited, last = fork.frames[step + 1], fork.frames[-1]
    assert all(edited.cells[position].state == "noise" for position in set(remask) - pin.keys())
    assert all(last.token_ids[position] == token for position, token in pin.items())
    assert all(
        old.token_id == new.token_id
        for old, new in zip(edited.cells, last.cells, strict=True)
        if old.state != "noise"
    )
    assert fork.text.startswith(edited.text)
    assert story(engine.fork(fork, data.draw(st.integers(step + 1, len(fork.frames) - 1)))) == story(fork)


@settings(max_examples=20)
@given(st.sampled_from(FOLDERS), st.integers(1, 24), SETTINGS, st.data())
def test_an_inspection_recomputes_the_guesses_that_the_run_recorded(folder, length, values, data):
    engine, trace = run(folder, length, values | {"early_stop": False})
    inspection = engine.inspect(trace, data.draw(st.integers(0, length - 1)), top=3)
    steps = [look.step for look in inspection.looks]
    assert steps == list(range(steps[0], steps[-1] + 1))
    assert inspection.committed_at in steps
    for step, (best, second, third) in inspection.looks:
        assert best.probability >= second.probability >= third.probability
        cell = trace.frames[step].cells[inspection.position]
        if cell.state == "noise":
            assert cell.guess == engine._vocabulary.token_bytes(best.token_id).decode(errors="ignore")
        elif step == inspection.committed_at and values["temperature"] == 0:
            assert cell.token_id == best.token_id


def test_trained_weights_follow_a_pin_and_explain_their_choice(modernbert):
    parent = modernbert.generate(canvas=CAPITAL)
    paris = modernbert.inspect(parent, 5)
    assert (paris.committed_at, paris.rule, paris.looks[0].candidates[0].piece) == (1, "quota", " Paris")
    assert paris.looks[0].candidates[0].probability == pytest.approx(paris.cell.confidence, abs=1e-5)
    given = modernbert.inspect(parent, 3)
    assert (given.committed_at, given.rule, given.looks) == (0, "given", [])
    assert modernbert.fork(parent, 2, pin={3: " Japan"}, remask=[5]).text.startswith(
        "The capital of Japan is Tokyo."
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 99}, "step must be a whole number from 0 to 8"),
        ({"step": 1, "remask": [8]}, "from 0 to 7; got 8"),
        ({"step": 1, "remask": "3"}, "remask must be a list"),
        ({"step": 1, "pin": {7: "too long"}}, "from 1 to 1 fit from position 7"),
        ({"step": 1, "pin": {0: ""}}, "has 0 tokens"),
        ({"step": 1, "pin": {0: 999}}, "from 0 to 319"),
        ({"step": 1, "pin": {0: "xyz", 1: "q"}}, "overlap at position 1"),
        ({"step": 1, "pin": {0: 299}}, "Use remask"),
    ],
)
def test_bad_edits_are_refused(arguments, message):
    trace = tiny("llada").generate("Hi", length=8, early_stop=False)
    with pytest.raises(PlaygroundError, match=message):
        tiny("llada").fork(trace, **arguments)


def test_another_models_trace_is_refused():
    with pytest.raises(PlaygroundError, match="Load the model that made it"):
        tiny("dream").fork(tiny("llada").generate("Hi", length=8), 1)


@pytest.mark.parametrize("folder", ["llada", "sdar"])
def test_a_fork_goes_on_with_another_seed_which_its_own_forks_and_its_edits_keep(folder):
    engine, last = tiny(folder), lambda trace: trace.frames[-1].token_ids
    parent = engine.generate(
        "Hi", length=16, steps=8, temperature=2, threshold="off", early_stop=False, seed=1
    )
    fork = engine.fork(parent, 2, seed=2)
    assert [frame.delta for frame in fork.frames[:3]] == [frame.delta for frame in parent.frames[:3]]
    assert (len(fork.frames), last(fork) != last(parent)) == (len(parent.frames), True)
    assert last(engine.fork(parent, 2, seed=1)) == last(parent)
    assert last(engine.fork(fork, 4)) == last(engine.fork(parent, **fork.edits[0])) == last(fork)
    assert last(engine.fork(parent, 0, seed=2)) == last(
        engine.generate("Hi", **parent.settings | {"seed": 2})
    )
