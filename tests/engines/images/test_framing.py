"""A starting picture's size and crop."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from playground import PlaygroundError
from playground.engines.images.framing import crop_box, cropped
from tests.support.pipelines import engine, photo, same

PORTRAIT = photo((90, 160))
SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.mark.parametrize("name", ["sd", "flux", "klein"])
@pytest.mark.parametrize(
    ("asked", "size"),
    [({"width": 64, "height": 32}, (64, 32)), ({"width": 32}, (32, 56)), ({"height": 32}, (16, 32))],
)
def test_the_sides_that_are_asked_for_are_kept(name, asked, size):
    assert engine(name).generate("a", image=PORTRAIT, steps=2, **asked).images[0].size == size


@given(SIZES, SIZES)
def test_the_box_is_the_crop_that_is_made(own, size):
    left, top, right, bottom = crop_box(own, size)
    assert (right - left) / (bottom - top) == pytest.approx(size[0] / size[1])
    assert same([cropped(photo(own), size)], [ImageOps.fit(photo(own), size, Image.Resampling.LANCZOS)])


@pytest.mark.parametrize(
    ("stroke", "cause"), [((0, 0, 90, 20), "outside the part"), ((45, 80, 46, 81), "too thin")]
)
def test_a_mask_that_does_not_survive_the_crop_is_refused(stroke, cause):
    mask = Image.new("L", PORTRAIT.size)
    mask.paste(255, stroke)
    with pytest.raises(PlaygroundError, match=f"{cause}.* at 32x16"):
        engine("sd").stream("a", image=PORTRAIT, mask=mask, width=32, height=16)
