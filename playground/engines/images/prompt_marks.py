"""The marks in a prompt: `(words:1.4)` gives a weight, and `[before:after:0.5]` changes words on the way.

Brackets of any other form are plain text, as in "(16:9)" or "[sic]".
"""

import re
from typing import NamedTuple

MAX_WEIGHT = 4
_BRACKETS = re.compile(r"\\.|[][()]")
_OPENERS = {")": "(", "]": "["}
# A whole number after a digit is more likely a ratio or a time.
_WEIGHT = re.compile(r"(?:(?<!\d):\s*[012]|:\s*-?\d?\.\d{1,9}|:\s*\d\.)\s*\)$")
_SHARE = re.compile(r":\s*(0?\.\d{1,9}|1\.0{1,9}|(?<!\d:)[01])\s*\]$")
_DEEPEST = 16  # so that the work grows in line with the prompt
_LONGEST_NUMBER = 24  # characters, with the spaces around it


class WeightedText(NamedTuple):
    text: str
    weights: tuple[float, ...]  # one for each character

    @property
    def is_plain(self) -> bool:
        return all(weight == 1 for weight in self.weights)


def weighted(prompt: str) -> WeightedText:
    """Weights within weights are multiplied."""
    weights: list[float | None] = [1.0] * len(prompt)  # None for a character of a mark
    for start, end in _pairs(prompt, "("):
        number = _WEIGHT.search(prompt, max(start + 2, end - _LONGEST_NUMBER), end)
        if number and abs(factor := float(number[0][1:-1])) <= MAX_WEIGHT:
            weights[start:end] = [
                None if weight is None else weight * factor for weight in weights[start:end]
            ]
            weights[start], weights[number.start() : end] = None, [None] * (end - number.start())
    kept = [
        (character, weight) for character, weight in zip(prompt, weights, strict=True) if weight is not None
    ]
    return WeightedText("".join(character for character, _ in kept), tuple(weight for _, weight in kept))


def steps_of_changes(prompt: str, steps: int) -> set[int]:
    """The numbers of steps after which the words change."""
    return {_step_at(change.share, steps) for change in _changes(prompt)} - {0, steps}


def worded_after(prompt: str, taken: int, steps: int) -> str:
    """The words that hold once so many of the steps have been taken."""
    kept = [True] * len(prompt)
    for start, end, before, after, share in _changes(prompt):
        shown = after if taken >= _step_at(share, steps) else before
        kept[start : shown.start] = [False] * (shown.start - start)
        kept[shown.stop : end] = [False] * (end - shown.stop)
    return "".join(character for character, is_kept in zip(prompt, kept, strict=True) if is_kept)


def _step_at(share: float, steps: int) -> int:
    return int(share * steps + 1e-9)  # 0.29 * 100 is just below 29


class _Change(NamedTuple):
    start: int
    end: int
    before: range
    after: range
    share: float


def _changes(prompt: str) -> list[_Change]:
    changes = []
    outer = list(prompt)  # with the brackets that have closed blanked out, since their colons are their own
    for start, end in _pairs(prompt, "(["):
        number = _SHARE.search(prompt, max(start + 2, end - _LONGEST_NUMBER), end)
        inside = "".join(outer[start : number.start()]) if number and prompt[start] == "[" else "::"
        if number and inside.count(":") <= 1:
            colon = start + max(inside.find(":"), 0)  # without one, there are no words before
            before, after = range(start + 1, max(colon, start + 1)), range(colon + 1, number.start())
            changes.append(_Change(start, end, before, after, float(number[1])))
        outer[start:end] = " " * (end - start)
    return changes


def _pairs(prompt: str, openers: str) -> list[tuple[int, int]]:
    """The spans of matching brackets, inner ones first. One after a backslash does not count."""
    pairs: list[tuple[int, int]] = []
    opened: dict[str, list[tuple[int, int]]] = {opener: [] for opener in openers}  # with the depth within
    for mark in _BRACKETS.finditer(prompt):
        if mark[0] in opened:
            opened[mark[0]].append((mark.start(), 0))
        elif waiting := opened.get(_OPENERS.get(mark[0], "")):
            start, depth = waiting.pop()
            pairs += [(start, mark.end())] if depth < _DEEPEST else []
            waiting[-1:] = [(outer, max(own, depth + 1)) for outer, own in waiting[-1:]]
    return pairs
