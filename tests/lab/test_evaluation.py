"""Finding an answer in a text."""

import pytest

from playground.lab import evaluation as quality


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Paris", ["It is PARIS.", "**Paris**"], ["Parisian"]),
        ("4", ["2+2=4.", "4.0", "3-4 days"], ["14", "4.5", "0.4", "-4", "4,000", "3/4"]),
        ("1,000", ["1000 km"], ["1,000,000"]),
        ("New York", ["new\nyork"], ["York"]),
        ("北京", ["首都是北京。"], ["南京"]),
    ],
)
def test_an_answer_is_found_as_whole_words(answer, right, wrong):
    assert [text for text in right + wrong if quality.mentions(text, answer)] == right
