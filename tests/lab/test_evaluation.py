"""Grading a text and a picture."""

import pytest
from PIL import Image, ImageFilter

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


@pytest.mark.parametrize(("right", "count", "interval"), [(8, 10, (0.4902, 0.9433)), (0, 20, (0, 0.1611))])
def test_the_interval_is_wilsons(right, count, interval):
    assert quality.wilson_interval(right / count, count) == pytest.approx(interval, abs=1e-4)


def test_similarity_falls_as_a_picture_blurs():
    picture = Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 30)
    scores = [quality.similarity(picture, picture.filter(ImageFilter.BoxBlur(r))) for r in (0, 1, 4)]
    assert scores[0] == pytest.approx(1)
    assert scores[0] > scores[1] > scores[2]
