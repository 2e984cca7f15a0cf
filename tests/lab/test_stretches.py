from difflib import SequenceMatcher

from hypothesis import given, settings
from hypothesis import strategies as st

from playground.lab.stretches import shared_ratio
from playground.settings.text import MAX_LENGTH

TOKENS = st.lists(st.integers(-1, 2), max_size=40)


@settings(max_examples=300)
@given(TOKENS, TOKENS)
def test_it_gives_the_ratio_of_difflib(left, right):
    assert shared_ratio(left, right) == SequenceMatcher(None, left, right, autojunk=False).ratio()


def test_the_longest_repetitive_canvas_is_scored():
    """difflib would take hours."""
    assert shared_ratio([1] * MAX_LENGTH, [1, 2] * (MAX_LENGTH // 2)) == 0.5
