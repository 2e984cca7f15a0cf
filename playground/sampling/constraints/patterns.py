"""A user's regex, restated for the compiler so that it admits nothing that Python's `re` would reject."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from math import inf
from re import _parser  # type: ignore[attr-defined]  # the only access to how `re` reads a pattern
from typing import Any, NamedTuple

from playground.errors import PlaygroundError

Ranges = list[tuple[int, int]]  # of code points, with both ends

NOTHING = r"[^\u0000-\U0010ffff]"
STRING_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\bfnrt])'

_ANY_CHARACTERS = f"{STRING_CHARACTER}*"
_PRINTABLE_ASCII = r'(?:[\x20\x21\x23-\x5b\x5d-\x7e]|\\["\\])*'
_LAST = 0x10FFFF
_BEYOND_ASCII = [(0x80, _LAST)]
_NEVER_WRITTEN = [(0, 0), (0xD800, 0xDFFF)]  # the byte that the compiler marks both ends with; surrogates
_DIGITS = [(48, 57)]
_WORD = [*_DIGITS, (65, 90), (95, 95), (97, 122)]
_RARE_SPACES = [(28, 31), *((c, c) for c in (0x85, 0xA0, 0x1680, 0x205F, 0x3000, 0xFEFF)), (0x2000, 0x202F)]
_SPACES = [(9, 13), (32, 32)]
# Regex dialects disagree beyond ASCII. So each class has two sets of characters: those that every dialect
# puts in it, and those that some dialect might.
_CATEGORIES = {
    "DIGIT": (_DIGITS, _DIGITS + _BEYOND_ASCII),
    "WORD": (_WORD, _WORD + _BEYOND_ASCII),
    "SPACE": (_SPACES, _SPACES + _RARE_SPACES),
}
_PROPERTY = re.compile(r"\\[pP]\{[\w=]{1,60}\}|\\.", re.DOTALL)
_UNICODE_PARTS = re.compile(rf"\[\^?\]?(?:\\.|[^]\\])*+\]|{_PROPERTY.pattern}", re.DOTALL)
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


def string_matching(required: Sequence[str], excluded: Sequence[str] = ()) -> str:
    """A JSON string whose inside matches every required regex, and no excluded one.

    No regex can say that of several, so they are written <a&b&!c>, which the compiler understands.
    """
    parts = [*(f'"{regex}"' for regex in required), *(f'!"{regex}"' for regex in excluded)]
    return f"<{'&'.join(parts)}>" if parts[1:] else parts[0]


def whole_match(pattern: str) -> str:
    """For the setting `regex`."""
    writer = _Writer("regex", in_string=False)
    with writer.refusing_bad_syntax():
        parsed = _parser.parse(_UNICODE_PARTS.sub(_with_properties_spelt_out, pattern))
        return writer.sequence(parsed, _Place(parsed.state.flags))


class StringRule(NamedTuple):
    """What the inside of a JSON string must match and must not, with its fewest and most characters."""

    required: list[str]
    excluded: list[str]
    shortest: int
    longest: float


def found_in_string(pattern: str) -> StringRule:
    """For a schema's `pattern`. It may match anywhere in the string, and may begin with lookaheads."""
    writer = _Writer("json_schema", in_string=True)
    with writer.refusing_bad_syntax():
        parsed = _parser.parse(_UNICODE_PARTS.sub(_with_properties_spelt_out, pattern))
        place, leading = _Place(parsed.state.flags), list(takewhile(_looks_at_the_start, parsed))
        body = writer.sequence(parsed[len(leading) :], place)
        required, excluded = (
            [_lookahead(value[1], place) for kind, value in leading if kind.name == wanted]
            for wanted in ("ASSERT", "ASSERT_NOT")
        )
        shortest, longest = parsed.getwidth()
    before = "" if leading or "start" in writer.anchors else _ANY_CHARACTERS
    after = "" if "end" in writer.anchors else _ANY_CHARACTERS
    if excluded:  # classes such as \w are exact only here, so elsewhere an excluded text could slip through
        required.append(_PRINTABLE_ASCII)
    return StringRule(
        [before + body + after, *required], excluded, shortest, inf if before or after else longest
    )


def _with_properties_spelt_out(part: re.Match[str]) -> str:
    """JavaScript's patterns have classes such as \\p{L}, which Python's lack."""
    spelt = _PROPERTY.sub(lambda found: _ranges_with(found[0]) if found[0][2:] else found[0], part[0])
    return spelt if spelt == part[0] or part[0][0] == "[" else f"[{spelt}]"


@lru_cache(maxsize=32)
def _ranges_with(unicode_property: str) -> str:
    import regex

    every_character = "".join(map(chr, range(_LAST + 1)))
    try:
        runs = regex.finditer(f"{unicode_property}+", every_character)
    except regex.error:
        raise re.error(f"unknown property {unicode_property}") from None
    return "".join(f"{_escaped(run.start())}-{_escaped(run.end() - 1)}" for run in runs)


def _looks_at_the_start(node: Any) -> bool:
    kind, value = node
    if kind.name == "AT":
        return bool(value.name.startswith("AT_BEGINNING"))
    return bool(kind.name in ("ASSERT", "ASSERT_NOT") and value[0] > 0)


def _lookahead(nodes: Any, place: "_Place") -> str:
    """The whole strings that it finds."""
    writer = _Writer("json_schema", in_string=True)
    body = writer.sequence(nodes, place)
    if "end" not in writer.anchors:
        return body + _ANY_CHARACTERS
    if nodes[-1][0].name != "AT":
        raise writer.unsupported("a $ within a group in a lookahead")
    return body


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

    @contextmanager
    def refusing_bad_syntax(self) -> Iterator[None]:
        try:
            yield
        except (re.error, OverflowError, RecursionError) as error:
            message = f"{self._subject} is not a regular expression as Python writes them: {error}."
            raise PlaygroundError(message, self._setting) from None

    def unsupported(self, part: str) -> PlaygroundError:
        return PlaygroundError(f"{self._subject} has {part}, which cannot be enforced.", self._setting)

    def sequence(self, nodes: Any, place: _Place) -> str:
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
            return either(self.sequence(branch, place) for branch in value[1])
        if kind == "SUBPATTERN":
            _, added, removed, nodes = value
            return self.sequence(nodes, replace(place, flags=(place.flags | added) & ~removed))
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, nodes = value
            inner = self.sequence(nodes, _Place(place.flags, at_start=False, at_end=False))
            return repeated(inner, least, None if most == _parser.MAXREPEAT else most)
        if kind == "AT" and place.at_start and value.name.startswith("AT_BEGINNING"):
            self.anchors.add("start")
            return ""
        if kind == "AT" and place.at_end and value.name.startswith("AT_END"):
            self.anchors.add("end")
            return ""
        raise self.unsupported(_UNSUPPORTED.get(kind, kind.lower()))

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
