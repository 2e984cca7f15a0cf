"""A user's regex, restated for the compiler so that it admits nothing that Python's `re` would reject."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from re import _parser  # type: ignore[attr-defined]  # the only access to how `re` reads a pattern
from typing import Any

from playground.errors import PlaygroundError

Ranges = list[tuple[int, int]]  # of code points, with both ends

NOTHING = r"[^\u0000-\U0010ffff]"
STRING_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\bfnrt])'

_LAST = 0x10FFFF
_BEYOND_ASCII = [(0x80, _LAST)]
_NEVER_WRITTEN = [(0, 0), (0xD800, 0xDFFF)]  # the byte that the compiler marks both ends with; surrogates
_DIGITS = [(48, 57)]
_WORD = [*_DIGITS, (65, 90), (95, 95), (97, 122)]
_RARE_SPACES = [(28, 31), *((c, c) for c in (0x85, 0xA0, 0x1680, 0x205F, 0x3000, 0xFEFF)), (0x2000, 0x202F)]
_SPACES = [(9, 13), (32, 32)]
# Dialects differ beyond ASCII. Each class is what all of them put in it, and what any of them might.
_CATEGORIES = {
    "DIGIT": (_DIGITS, _DIGITS + _BEYOND_ASCII),
    "WORD": (_WORD, _WORD + _BEYOND_ASCII),
    "SPACE": (_SPACES, _SPACES + _RARE_SPACES),
}
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT": r"\b, \B, or an anchor that is not at an end",
}


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else _escaped(ord(c)) for c in text)


def either(options: Iterable[str]) -> str:
    return f"(?:{'|'.join(dict.fromkeys(options)) or NOTHING})"


def repeated(pattern: str, least: int, most: int | None) -> str:
    return f"(?:{pattern}){{{least},{'' if most is None else most}}}"


def whole_match(pattern: str) -> str:
    """For the setting `regex`."""
    return _Writer("regex", in_string=False).read(pattern)[0]


def found_in_string(pattern: str) -> tuple[str, int, float]:
    """For a schema's `pattern`: the inside of a JSON string, with its fewest and most characters."""
    writer = _Writer("json_schema", in_string=True)
    body, (least, most) = writer.read(pattern)
    before, after = ("" if end in writer.anchors else f"{STRING_CHARACTER}*" for end in ("start", "end"))
    return before + body + after, least, float("inf") if before or after else most


@dataclass(frozen=True)
class _Place:
    flags: int
    at_start: bool = True
    at_end: bool = True


class _Writer:
    def __init__(self, setting: str, in_string: bool) -> None:
        self._setting, self._in_string = setting, in_string
        self._subject = "The schema's pattern" if in_string else "regex"
        self.anchors: set[str] = set()

    def read(self, pattern: str) -> tuple[str, tuple[int, int]]:
        try:
            parsed = _parser.parse(pattern)
            return self._sequence(parsed, _Place(parsed.state.flags)), parsed.getwidth()
        except (re.error, OverflowError, RecursionError) as error:
            message = f"{self._subject} is not a regular expression as Python writes them: {error}."
            raise PlaygroundError(message, self._setting) from None

    def _sequence(self, nodes: Any, place: _Place) -> str:
        last = len(nodes) - 1
        return "".join(
            self._node(
                kind.name, value, _Place(place.flags, place.at_start and not i, place.at_end and i == last)
            )
            for i, (kind, value) in enumerate(nodes)
        )

    def _node(self, kind: str, value: Any, place: _Place) -> str:
        if kind in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            return self._one_of(_characters(kind, value, place.flags))
        if kind == "BRANCH":
            return either(self._sequence(branch, place) for branch in value[1])
        if kind == "SUBPATTERN":
            _, added, removed, nodes = value
            return self._sequence(nodes, replace(place, flags=(place.flags | added) & ~removed))
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, nodes = value
            inner = self._sequence(nodes, _Place(place.flags, at_start=False, at_end=False))
            return repeated(inner, least, None if most == _parser.MAXREPEAT else most)
        if kind == "AT" and place.at_start and value.name.startswith("AT_BEGINNING"):
            self.anchors.add("start")
            return ""
        if kind == "AT" and place.at_end and value.name.startswith("AT_END"):
            self.anchors.add("end")
            return ""
        used = _UNSUPPORTED.get(kind, kind.lower())
        raise PlaygroundError(f"{self._subject} has {used}, which cannot be enforced.", self._setting)

    def _one_of(self, ranges: Ranges) -> str:
        needing_escapes = [(0, 31), (34, 34), (92, 92)] if self._in_string else []
        plain = _outside(_outside(ranges) + _NEVER_WRITTEN + needing_escapes)
        options = [f"[{''.join(f'{_escaped(a)}-{_escaped(b)}' for a, b in plain)}]"] if plain else []
        escapes = (c for c in '"\\\n\r\t' if self._in_string and any(a <= ord(c) <= b for a, b in ranges))
        return either([*options, *(literal(json.dumps(c)[1:-1]) for c in escapes)])


def _characters(kind: str, value: Any, flags: int) -> Ranges:
    if kind == "ANY":
        return _outside([] if flags & re.DOTALL else [(10, 10)])
    items = [(item.name, inner) for item, inner in value] if kind == "IN" else [("LITERAL", value)]
    negated = kind == "NOT_LITERAL" or items[0][0] == "NEGATE"
    ranges: Ranges = []
    for item, inner in items:
        if item == "CATEGORY":
            surely, perhaps = _CATEGORIES[inner.name.rpartition("_")[2]]
            if "_NOT_" in inner.name:
                surely, perhaps = _outside(perhaps), _outside(surely)
            ranges += perhaps if negated else surely
        elif item != "NEGATE":
            ranges.append(inner if item == "RANGE" else (inner, inner))
    if flags & re.IGNORECASE:
        ranges += [*_other_cases(ranges), *(_BEYOND_ASCII if negated else [])]
    return _outside(ranges) if negated else ranges


def _other_cases(ranges: Ranges) -> Iterator[tuple[int, int]]:
    for code in (*range(65, 91), *range(97, 123)):
        if any(low <= code <= high for low, high in ranges):
            yield code ^ 32, code ^ 32


def _outside(ranges: Ranges) -> Ranges:
    gaps, start = [], 0
    for low, high in [*sorted(ranges), (_LAST + 1, _LAST + 1)]:
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps


def _escaped(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x80 else f"\\U{code:08x}"
