"""Advice on a run, and what following it does."""

from playground import advise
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
