"""Weights, changes of words, and long prompts."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import PlaygroundError
from playground.engines.images.prompt_marks import steps_of_changes, weighted, worded_after
from tests.support.pipelines import FAMILIES, engine, generators, photo, pixels, plain, same

SMALL = {"steps": 4, "seed": 1, "width": 32, "height": 32}
CALL = {"num_inference_steps": 4, "width": 32, "height": 32}
PLAIN = [
    "(a cat)",
    "((a))",
    "[sic]",
    "(16:9)",
    "(scale 1:2)",
    "[12:30:45]",
    "(a:19.99)",
    r"\(a:1.5\)",
    ":) (",
    "[a|b]",
]


@pytest.mark.parametrize("text", PLAIN)
def test_other_brackets_are_plain_text(text):
    assert weighted(text) == (text, (1,) * len(text))
    assert worded_after(text, 0, 10) == text and not steps_of_changes(text, 10)


def test_weights_nest_and_multiply():
    assert weighted("a ((b:2) (c): .5 )d") == ("a b (c)d", (1, 1, 1, 0.5, 0.5, 0.5, 0.5, 1))


@pytest.mark.parametrize(
    ("prompt", "wordings"),
    [
        ("a [cat:dog:0.5]", ["a cat", "a cat", "a dog", "a dog"]),
        ("[x:0.25][y::0.75]", ["y", "xy", "xy", "x"]),
        ("[(a:1.2):[b:c:0.75]:.5]", ["(a:1.2)", "(a:1.2)", "b", "c"]),
        ("[a:b:0] [c:d:1]", ["b c"] * 4),
    ],
)
def test_words_change_at_their_share_of_the_steps(prompt, wordings):
    assert [worded_after(prompt, taken, 4) for taken in range(4)] == wordings


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"()[]:\\ ab1", ":0.5]", ":1.5)"])).map("".join))
def test_marks_only_ever_take_characters_out(prompt):
    text, weights = weighted(worded_after(prompt, 1, 4))
    remaining = iter(prompt)
    assert len(text) == len(weights) and all(character in remaining for character in text)


def test_a_change_of_words_is_a_fork_at_that_step():
    fork = engine("flux").fork(engine("flux").generate("a cat", **SMALL), 2, "a dog")
    assert same(engine("flux").generate("a [cat:dog:0.5]", **SMALL).images, fork.images)
    many = "".join(f"[a:b:{share / 20}]" for share in range(1, 20))
    with pytest.raises(PlaygroundError, match="15 steps at most"):
        engine("sd").generate(many, steps=20)


@pytest.mark.parametrize("name", [*FAMILIES, "Z-Image-Turbo", "klein-base", "qwen-image", "pixart"])
def test_a_weight_takes_effect_by_degrees(name):
    def made(prompt):
        return pixels(engine(name).generate(prompt, **SMALL).images)

    usual = made("a big red cat")
    assert (made("a big red (cat:1.0)") == usual).all()
    assert abs(made("a big red (cat:1.00001)") - usual).max() <= 1
    assert 0 < abs(made("a big red (cat:1.5)") - usual).sum() < abs(made("a big red (cat:3.0)") - usual).sum()


def embedded(text):
    return plain("sd").encode_prompt(text, "cpu", 1, False)[0]


def test_a_weight_moves_just_its_words_away_from_the_empty_prompt():
    def heavier(text, positions, weight):
        vectors = embedded(text)
        vectors[:, positions] = torch.lerp(embedded(""), vectors, weight)[:, positions]
        return vectors

    both = {
        "prompt_embeds": heavier("a cat b", [2, 3, 4], 1.4),
        "negative_prompt_embeds": heavier("x", [1], 0.5),
    }
    expected = plain("sd")(**both, **CALL, generator=generators(1)).images
    made = engine("sd").generate("a (cat:1.4) b", negative_prompt="(x:0.5)", **SMALL).images
    assert abs(pixels(made) - pixels(expected)).max() <= 1


def test_a_long_prompt_is_read_in_windows_that_end_between_words():
    first, second = "a " * 74, "cat b"
    prompt, negative = (torch.cat([embedded(a), embedded(b)], 1) for a, b in ((first, second), ("", "")))
    expected = plain("sd")(
        prompt_embeds=prompt, negative_prompt_embeds=negative, **CALL, generator=generators(1)
    )
    trace = engine("sd").generate(first + second, **SMALL)
    assert abs(pixels(trace.images) - pixels(expected.images)).max() <= 1 and not trace.warnings


@pytest.mark.parametrize("more", [{"n": 2}, {"image": photo(), "negative_prompt": "x " * 200}])
def test_the_end_of_a_long_prompt_counts_on_sdxl(more):
    one, other = (engine("sdxl").generate("a " * 80 + end, **SMALL, **more) for end in ("cat", "dog"))
    assert not same(one.images, other.images)
