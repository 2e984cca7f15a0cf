"""Regexes for the strings that a schema allows."""

from math import inf
from typing import Any

from playground.sampling.constraints.formats import FORMATS, LONGEST_OF_FORMAT, library_format
from playground.sampling.constraints.keywords import refusal
from playground.sampling.constraints.patterns import (
    STRING_CHARACTER,
    found_in_string,
    repeated,
    string_matching,
)

_SPARE_CHARACTERS = 200  # beyond its least length, for a string that has both a pattern and a maxLength


def string_regex(schema: dict[str, Any], most: int | None, path: str) -> str | None:
    """None if no string fits. `most` stands for its maxLength."""
    least, name = schema.get("minLength", 0), schema.get("format", schema.get("contentEncoding"))
    patterns = list(patterns_of(schema))
    # A library's own format only names the pattern beside it, as zod's do.
    if name in FORMATS or (name is not None and not patterns):
        if (format_regex := FORMATS.get(name) or library_format(name)) is None:
            raise refusal(path, f"the format {name!r:.80} cannot be enforced without a pattern beside it")
        patterns += [f"^(?:{format_regex})$"] * bool(format_regex)
    if name in LONGEST_OF_FORMAT:
        most = min(LONGEST_OF_FORMAT[name], LONGEST_OF_FORMAT[name] if most is None else most)
    rules = [found_in_string(pattern) for pattern in patterns]
    shortest = max((rule.shortest for rule in rules), default=0)
    longest = min((rule.longest for rule in rules), default=inf)
    if max(least, shortest) > min(longest, schema.get("maxLength", inf), inf if most is None else most):
        return None
    required = [regex for rule in rules for regex in rule.required]
    if not rules:
        required.append(repeated(STRING_CHARACTER, least, most))
    elif most is not None and longest > most:
        # Counting characters multiplies the pattern's states, so the count is kept low.
        required.append(
            repeated(STRING_CHARACTER, least, min(most, max(least, shortest) + _SPARE_CHARACTERS))
        )
    elif shortest < least:
        required.append(repeated(STRING_CHARACTER, least, None))
    return string_matching(required, [regex for rule in rules for regex in rule.excluded])


def patterns_of(schema: dict[str, Any]) -> tuple[str, ...]:
    """Schemas that have been joined may have several."""
    given = schema.get("pattern", ())
    return given if isinstance(given, tuple) else (given,)


def holding_json(inner: str, schema: dict[str, Any], path: str) -> str:
    """A string whose text is JSON that matches `inner`. The strings within it have no escapes."""
    parts = inner.split(STRING_CHARACTER)
    has_limits = schema.keys() & {"minLength", "maxLength", "pattern", "format"}
    if has_limits or any(mark in part for part in parts for mark in ("<", r"\x5c", "\\\\")):
        raise refusal(path, "JSON within a string can be enforced only without patterns, escapes and lengths")
    escaped = (part.replace('"', r'\\"').replace(r"\x22", r'\\"') for part in parts)
    return '"' + r'[^"\\\x00-\x1f]'.join(escaped) + '"'
