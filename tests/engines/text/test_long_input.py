"""The early refusal of long input turns away nothing that fits."""

import pytest

from playground import PlaygroundError
from tests.support.oracle import tiny


def test_a_long_text_that_fits_gets_its_exact_tokens():
    vocabulary, text = tiny("llada")._vocabulary, "The quick brown fox, 你好. " * 1000
    tokens = vocabulary.encode(text)
    assert vocabulary.encode_near(text, len(tokens)) == tokens
    assert vocabulary.encode_near(text, len(tokens) // 2) is None


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([1] * 100_000, {}, r"100,000 tokens.*context of 512"),
        ([{"role": "user", "content": ""}] * 4097, {}, "the limit is 4,096"),
        ("", {"canvas": "[MASK*" * 300_000}, "too long"),
    ],
    ids=["ids", "messages", "unclosed holes"],
)
def test_other_long_input_is_refused(prompt, settings, message):
    with pytest.raises(PlaygroundError, match=message):
        tiny("llada").stream(prompt, **settings)


def test_a_long_pin_is_refused():
    engine = tiny("llada")
    with pytest.raises(PlaygroundError, match="more tokens than the canvas"):
        engine.fork(engine.generate("Hi", length=2), 0, pin={0: "word " * 400_000})
