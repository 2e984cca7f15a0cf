"""Review, alternatives, revision and influence: on trained weights, and on every kind of tokenizer."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForMaskedLM, AutoTokenizer

import playground
from playground import PlaygroundError
from playground.engines.base import ReviewRequest
from playground.settings.caps import Caps
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import MODERNBERT

GRAVEL = "She poured herself a cup of gravel and sat down to read."
AWKWARD = "  def f():\r\n\tnaïve = '日本語' 😀 [MASK]  don't…\n\n"
FAMILIES = ["llada", "dream", "modernbert", "a2d-qwen3-mdlm"]


def test_a_review_finds_the_wrong_word_with_the_models_own_probabilities(modernbert):
    words = modernbert.review(GRAVEL)
    assert [word.text for word in words] == GRAVEL.removesuffix(".").split()
    worst = max(words, key=lambda word: word.surprise)
    assert (worst["text"], {text for text, _ in worst.suggestions[:2]}) == ("gravel", {"tea", "coffee"})

    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODERNBERT),
        AutoModelForMaskedLM.from_pretrained(MODERNBERT),
    )
    with torch.inference_mode():
        row = model(**tokenizer("A cup of [MASK].", return_tensors="pt")).logits[0, 4].log_softmax(-1)
    tea, coffee = (float(row[tokenizer.encode(word)[1]]) for word in (" tea", " coffee"))
    last = modernbert.review("A cup of tea.")[-1]
    assert (last.surprise, dict(last.suggestions)["coffee"]) == pytest.approx(
        (-tea, math.exp(coffee)), abs=1e-3
    )


def test_a_misspelt_word_gets_whole_words_as_suggestions(modernbert):
    text = "According to the {} forecast, it will rain tomorrow."
    [word] = (one for one in modernbert.review(text.format("wether")) if one.text == "wether")
    [cell] = (c for c in modernbert.generate(canvas=text.format("[MASK]")).frames[-1].cells if c.confidence)
    assert word.suggestions[0] == ("weather", pytest.approx(cell.confidence, abs=1e-3))


@pytest.mark.parametrize("folder", FAMILIES)
def test_a_text_longer_than_the_context_is_reviewed_word_for_word(folder):
    text = AWKWARD * 4 + "x" * 90
    with playground.load(ORACLE / folder, device="cpu", max_context=32) as engine:
        words = engine.review(text)
    assert all(text[word.start : word.end] == word.text and 0 <= word.surprise < 1e4 for word in words)
    assert "".join(word.text for word in words) == "deffnaïve日本語MASKdon't" * 4 + "x" * 90
    assert tiny(folder).review(" \n") == []


def test_alternatives_fit_both_sides_and_differ_in_length(modernbert):
    text = "It was a very good day, and the sun was shining."
    others = modernbert.alternatives(text, text.index(" very"), text.index(" day"), n=4)
    assert len({*others, " very good"}) == 5
    assert all(other[0] == " " != other[-1] for other in others)
    assert len({len(other.split()) for other in others}) > 1
    assert {" beautiful", " nice", " lovely", " sunny"} & set(others)


@pytest.mark.parametrize("folder", FAMILIES)
def test_every_family_gives_as_many_distinct_alternatives_as_were_asked_for(folder):
    for start, end in ((0, 3), (4, 7), (8, 11)):
        others = tiny(folder).alternatives("The cat sat", start, end, n=5)
        assert len({*others, "The cat sat"[start:end]}) == 6


def test_a_revision_rewrites_the_most_surprising_first_unless_it_is_locked(modernbert):
    trace = modernbert.generate(revise=GRAVEL, strength=0.08)
    assert trace.text in (GRAVEL.replace("gravel", drink) for drink in ("tea", "coffee"))
    assert [sum(cell.state == "noise" for cell in frame.cells) for frame in trace.frames] == [0, 1, 0]
    locked = modernbert.generate(revise=GRAVEL, strength=0.25, lock=["cup of GRAVEL"])
    assert " cup of gravel " in locked.text
    assert (locked.finish_reason, locked.usage.completion_tokens) == ("stop", 3)


@pytest.mark.parametrize("folder", FAMILIES)
@settings(max_examples=12)
@given(
    text=st.sampled_from([AWKWARD]) | st.text("ab é日\n\t.'😀", min_size=1, max_size=12),
    seed=st.integers(0, 9),
)
def test_what_is_not_revised_comes_back_byte_for_byte(folder, text, seed):
    engine, text = tiny(folder), f"{text} Keep this \t"
    assert engine.generate(revise=text, strength=0).text == text
    trace = engine.generate(revise=text, strength=(seed + 1) / 10, lock="keep this", seed=seed, temperature=1)
    assert trace.text.endswith(" Keep this \t")
    kept = iter(trace.text)
    given_text = "".join(cell.piece for cell in trace.frames[-1].cells if cell.state == "given")
    assert all(character in kept for character in given_text)
    assert trace.text.count("\n") >= text.count("\n")


def test_a_revision_is_saved_and_repeats(tmp_path):
    tiny("llada").generate(revise=GRAVEL, strength=0.3, temperature=1).save(tmp_path / "run.json")
    opened = playground.open_trace(tmp_path / "run.json")
    assert tiny("llada").generate(opened.prompt, **opened.settings).text == opened.text != GRAVEL


def test_an_answer_depends_on_the_words_that_matter(modernbert):
    prompt = " Yesterday I heard that the capital of Japan is"
    words = modernbert.influence(prompt, " Tokyo.")
    assert (
        [prompt[word.start : word.end] for word in words] == [word.text for word in words] == prompt.split()
    )
    assert {word.text for word in sorted(words, key=lambda word: -word.effect)[:2]} == {"Japan", "capital"}


@pytest.mark.parametrize("folder", ["llada", "dream"])
@pytest.mark.parametrize("raw", [False, True])
def test_influence_finds_the_prompt_inside_a_chat_template(folder, raw):
    words = tiny(folder).influence(" user a ", "yes", raw=raw)
    assert [(word.text, word.start, word.end) for word in words] == [("user", 1, 5), ("a", 6, 7)]
    assert all(word.effect != 0 for word in words)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine: engine.review(None), "text must be text"),
        (lambda engine: engine.review("a" * 200_001), "up to 200,000 characters"),
        (lambda engine: engine.alternatives("a b", 2, 1), "end must be"),
        (lambda engine: engine.alternatives("a b", 1, 2), "only white space"),
        (lambda engine: engine.alternatives("a b", 0, 1, n=0), "n must be"),
        (lambda engine: engine.influence("a", ""), "needs a prompt and an answer"),
        (lambda engine: engine.generate("a", strength=0.5), "strength needs a text"),
        (lambda engine: engine.generate(revise="a", strength=2), "strength must be"),
        (lambda engine: engine.generate(revise="cat", lock="at"), "not in the text"),
        (lambda engine: engine.generate(revise=""), "no text to revise"),
        (lambda engine: engine.generate(revise="a", canvas="[MASK]"), "cannot be used with revise"),
        (lambda engine: engine.fork(engine.generate(revise="a b"), 1), "revision is not forked"),
        (lambda engine: engine.fork("run.json", 1), "trace must be a Trace"),
        (lambda engine: engine.inspect({}, 1), "trace must be a Trace"),
        (lambda engine: engine.complete(ReviewRequest(prompt="a " * 500, caps=Caps(steps=4))), "allows 4"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(PlaygroundError, match=message):
        call(tiny("llada"))


def test_a_model_that_sees_one_side_says_so():
    for engine in (tiny("sdar"), playground.load("sudoku")):
        with pytest.raises(PlaygroundError, match="sees both sides"):
            engine.review("a")
    with pytest.raises(PlaygroundError, match="sees both sides"):
        tiny("sdar").generate(revise="a")
