"""What is written into a text keeps that text's words and spaces."""

import pytest

from playground import Comparison, PlaygroundError
from playground.engines.base import ForkRequest
from tests.support.oracle import tiny

MOVED = "She moved to [MASK] last year"


def fitted(engine, parent, step, position, text, count=1):
    """As the page pins."""
    remask = range(position, position + count)
    return engine.complete(
        ForkRequest(parent=parent, step=step, pin={position: text}, remask=remask, fit=True)
    )


@pytest.mark.parametrize("temperature", [0, 1.5])
@pytest.mark.parametrize(
    ("before", "hole", "after"),
    [("Der Hund", "[MASK]", " im Garten"), ("un", "[MASK]", " rouge"), ("Die Katze,", "[MASK*3]", ".")],
)
def test_a_hole_after_a_space_begins_a_word(modernbert, before, hole, after, temperature):
    trace = modernbert.generate(canvas=f"{before} {hole}{after}", temperature=temperature, seed=1)
    first = trace.frames[0].token_ids.index(modernbert._ids.mask)
    assert modernbert._vocabulary.token_bytes(trace.frames[-1].token_ids[first])[:1].isspace()
    assert trace.text.removeprefix(before)[0].isspace()
    assert all(each.piece[0].isspace() for each in modernbert.inspect(trace, first).looks[0].candidates)


def test_a_hole_without_a_space_may_go_on_with_the_word(modernbert):
    assert modernbert.generate(canvas="Der Hund[MASK] im Garten").text == "Der Hundt im Garten"


def test_a_model_that_spells_by_letters_gets_the_typed_space_in_its_text():
    trace = tiny("llada-moe").generate(canvas="One [MASK*3] two [MASK].", temperature=1, seed=4)
    assert trace.text.startswith("One ")
    assert " two " in trace.text


@pytest.mark.parametrize("pin", [" New York City", "New York City"])
@pytest.mark.parametrize("step", [0, 1])
def test_a_pin_in_a_hole_makes_room_and_brings_the_space(modernbert, pin, step):
    fork = modernbert.fork(modernbert.generate(canvas=MOVED), step, pin={3: pin})
    assert fork.text == "She moved to New York City last year"
    assert fork.usage.completion_tokens == 0
    assert modernbert.fork(fork, len(fork.frames) - 1, pin={0: "He"}).text.startswith("He moved to New York")


def test_a_fitted_pin_replaces_only_what_is_selected(modernbert):
    parent = modernbert.generate(canvas="The capital of France is [MASK].")
    assert fitted(modernbert, parent, 0, 3, "New Zealand").text.startswith("The capital of New Zealand is ")
    assert fitted(modernbert, parent, 1, 5, "Lyon").text == "The capital of France is Lyon."


@pytest.mark.parametrize("folder", ["llada", "dream", "sdar", "llada2-moe"])
def test_room_is_made_in_a_chat_and_the_edits_repeat_the_fork(folder):
    engine = tiny(folder)
    parent = engine.generate("Hi", length=12, temperature=1, seed=2, early_stop=False)
    step, before = len(parent.frames) - 1, parent.frames[-1].token_ids
    fork = fitted(engine, parent, step, 2, "+-*")
    assert fork.frames[-1].token_ids == [*before[:2], *engine._vocabulary.encode("+-*"), *before[3:]]
    assert fork.usage.forward_passes == parent.usage.forward_passes

    fork = engine.fork(fork, len(fork.frames) - 1, remask=[0, 7, 8])
    again = engine.generate(fork.prompt, **fork.settings)
    for edit in fork.edits:
        again = engine.fork(again, **edit)
    assert Comparison(again, fork).first_difference is None


def test_room_is_refused_beyond_the_context():
    parent = tiny("llada").generate("Hi", length=4)
    with pytest.raises(PlaygroundError, match="context of 512"):
        fitted(tiny("llada"), parent, 1, 0, "+" * 600)
