"""Advice on a run, and what following it does."""

from playground import advise
from tests.support.oracle import tiny
from tests.support.scripted import scripted


def test_advice_on_an_empty_answer_mends_it():
    engine, length = scripted("<|im_end|>words")
    advice = advise(engine.generate("Hi", length=length))[0]
    assert "empty" in advice.message
    again = advise(engine.generate("Hi", length=length, **advice.fix))[0]
    assert engine.generate("Hi", length=length, **again.fix).finish_reason == "length"


def test_advice_on_trained_weights_mends_a_loop_and_saves_passes(modernbert):
    settings = {"length": 32, "temperature": 0, "frequency_penalty": 0, "cache": "dual"}
    advice = advise(modernbert.generate("ha " * 12, **settings))
    assert [each.fix for each in advice] == [
        {"frequency_penalty": 1},
        {"threshold": 0.9},
        {"length": 64, "steps": 64},
    ]

    canvas = "One, [MASK], three, [MASK], five, [MASK], seven. Monday, [MASK], Wednesday, [MASK], Friday."
    careful = modernbert.generate(canvas=canvas)
    [advice] = advise(careful)
    quick = modernbert.generate(canvas=canvas, **advice.fix)
    assert (quick.text, advise(quick)) == (careful.text, [])
    assert quick.usage.forward_passes < careful.usage.forward_passes


def test_no_threshold_is_suggested_where_confidence_is_inflated():
    trace = tiny("dream").generate("Name a tree", length=32, seed=1, early_stop=False)
    assert sum(cell.confidence >= 0.9 for cell in trace.frames[-1].cells) > 16
    assert not any("threshold" in advice.fix for advice in advise(trace))


def test_too_long_a_block_is_named(modernbert):
    trace = modernbert.generate("The sky is", length=32, block_length=32, steps=2)
    assert advise(trace)[0].fix == {"block_length": 8}


def test_the_one_block_of_an_answer_format_is_not_called_too_long(modernbert):
    trace = modernbert.generate("The sky is", length=32, choices=["blue", "green"])
    assert (trace.settings.block_length, advise(trace)) == (32, [])


def test_thinking_that_used_up_the_canvas_is_named():
    engine, length = scripted("<think>One, two")
    [advice] = [each for each in advise(engine.generate("Hi", length=length)) if "length" in each.fix]
    assert (advice.message, advice.fix["length"]) == (
        f"The thinking used up all {length} tokens.",
        2 * length,
    )
