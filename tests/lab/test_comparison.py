"""Two runs side by side."""

import playground
from tests.support.oracle import ORACLE


def test_compare_shares_a_seed_and_finds_the_first_difference():
    shared = {"model": ORACLE / "llada", "device": "cpu", "length": 12, "temperature": 1, "early_stop": False}
    same = playground.compare("Hi", {}, {"top_k": 0}, **shared)
    assert (same.first_difference, same.differing_positions) == (None, [])
    other = playground.compare("Hi", {"steps": 12}, {"steps": 3, "quantization": "int8"}, **shared)
    assert (other.first_difference, other.right.made_with.quantization) == (1, "int8")
