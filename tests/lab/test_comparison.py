"""Two runs side by side."""

import playground
from playground.lab.comparison import sides
from tests.support import pipelines
from tests.support.oracle import ORACLE


def test_compare_shares_a_seed_and_finds_the_first_difference():
    shared = {"model": ORACLE / "llada", "device": "cpu", "length": 12, "temperature": 1, "early_stop": False}
    same = playground.compare("Hi", {}, {"top_k": 0}, **shared)
    assert (same.first_difference, same.differing_positions) == (None, [])
    other = playground.compare("Hi", {"steps": 12}, {"steps": 3, "quantization": "int8"}, **shared)
    assert (other.first_difference, other.right.made_with.quantization) == (1, "int8")


def test_a_seed_on_one_side_is_shared_unless_the_other_has_its_own():
    assert [side["seed"] for side in sides({}, {"seed": "7"}, {})] == ["7", "7"]
    assert [side["seed"] for side in sides({"seed": 1}, {"seed": 2}, {})] == [1, 2]
    assert [side["seed"] for side in sides({"seed": None}, {"seed": 2}, {"seed": 3})] == [3, 2]


def test_pictures_with_equal_pixels_and_other_settings_are_the_same():
    engine = pipelines.engine("ddpm")
    left, right = (engine.generate(steps=2, seed=1, scheduler=name) for name in ("default", "ddpm"))
    assert left.frames[-1].delta.pictures != right.frames[-1].delta.pictures
    assert playground.Comparison(left, right).first_difference is None
    assert playground.Comparison(left, engine.generate(steps=2, seed=2)).first_difference == 0
