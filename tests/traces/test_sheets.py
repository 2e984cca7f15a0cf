"""Several pictures in one file."""

import numpy as np
import pytest
from PIL import Image

import playground
from playground import PlaygroundError
from playground.lab.comparison import labels_of
from playground.traces.image_files import saved_settings
from tests.support.pipelines import engine, folder

QUICK = {"steps": 2, "seed": 0}


def places_of(pictures, file):
    """The top and left of each picture of 32 pixels, which a sheet shows eight times as large."""
    sheet = np.asarray(Image.open(file).convert("RGB"))
    places = []
    for picture in pictures:
        large = np.asarray(picture.resize((256, 256), Image.Resampling.NEAREST))
        corners = np.argwhere((sheet == large[0, 0]).all(2))
        places.append(
            next((y, x) for y, x in corners if np.array_equal(sheet[y : y + 256, x : x + 256], large))
        )
    top, left = places[0]
    assert sheet[:top, left : left + 256].min() < 100  # its label
    return places


def test_a_run_is_its_picture_or_a_strip_and_a_morph_goes_to_and_fro(tmp_path):
    engine("sd").generate("a", **QUICK).save(tmp_path / "one.png")
    assert saved_settings(tmp_path / "one.png")["prompt"] == "a"
    morph = engine("sd").generate("a", morph=True, n=3, **QUICK)
    morph.save(tmp_path / "strip.png"), morph.save(tmp_path / "morph.gif")
    places = places_of(morph.images, tmp_path / "strip.png")
    assert places == sorted(places) and len({top for top, _ in places}) == 1
    assert Image.open(tmp_path / "morph.gif").n_frames == 4


def test_a_comparison_has_a_prompt_for_each_side_and_is_one_png(tmp_path):
    both = playground.compare("a cat", {}, {"prompt": "a dog", "steps": 3}, model=folder("sd"), **QUICK)
    assert labels_of(both) == ["a cat, steps=2", "a dog, steps=3"]
    both.save(tmp_path / "both.png")
    left, right = places_of([*both.left.images, *both.right.images], tmp_path / "both.png")
    assert left[0] == right[0] and left[1] < right[1]


def test_a_sweep_is_one_png_with_its_first_axis_across(tmp_path):
    result = playground.sweep("a", vary={"steps": [2, 3], "seed": [0, 1]}, model=folder("sd"), progress=False)
    result.save(tmp_path / "grid.png")
    places = places_of([cell.trace.images[0] for cell in result.cells], tmp_path / "grid.png")
    tops, lefts = (sorted(set(side)) for side in zip(*places, strict=True))
    assert places == [(tops[cell.values["seed"]], lefts[cell.values["steps"] - 2]) for cell in result.cells]
    with pytest.raises(PlaygroundError, match="strength needs a picture"):
        playground.sweep("a", vary={"strength": [0.5, 1]}, model=folder("sd"))
