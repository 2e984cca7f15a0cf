"""Regexes for arrays whose items differ from each other, which only a known list of items allows."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, permutations

from playground.sampling.constraints.patterns import either

_MOST_LISTED = 2000


def distinct_items(items: Sequence[str], least: int, most: int | None) -> str | None:
    """In any order if there are few such arrays, and else in the order of `items`. None if too many."""
    sizes = range(least, min(len(items), len(items) if most is None else most) + 1)
    if arrays := _listed(chain.from_iterable(permutations(items, size) for size in sizes)):
        return arrays
    if least <= 1 and sizes[-1] == len(items):
        optional = [f"(?:{item})?" for item in items]
        starts = (item + "".join(optional[index:]) for index, item in enumerate(items, 1))
        return either(starts) if least else "".join(optional)
    return _listed(chain.from_iterable(combinations(items, size) for size in sizes))


def _listed(arrays: Iterator[tuple[str, ...]]) -> str | None:
    found = list(islice(arrays, _MOST_LISTED + 1))
    return _as_a_tree(found) if len(found) <= _MOST_LISTED else None


def _as_a_tree(arrays: Sequence[tuple[str, ...]]) -> str:
    rests: dict[str, list[tuple[str, ...]]] = {}
    for array in filter(None, arrays):
        rests.setdefault(array[0], []).append(array[1:])
    if not rests:
        return "(?:)"
    return either(first + _as_a_tree(rest) for first, rest in rests.items()) + "?" * (() in arrays)
