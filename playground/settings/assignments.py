"""Settings typed as name=value, wherever the page or a command takes them."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from playground.errors import PlaygroundError

_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'  # as in JSON
_SHORT = re.compile(rf'\s*(\w[\w-]*+)\s*=\s*({_QUOTED}|[^\s,"]++)\s*,?')
_LONGEST_OBJECT = 4096  # characters, as JSON


def setting_name(typed: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(typed).strip().lower())


def read_assignments(lines: Iterable[str], one_a_line: bool = False) -> dict[str, str]:
    """A line holds several settings whose values are single words or quoted, or else one of any value.

    `one_a_line` is for flags, which a shell has already split and unquoted.
    """
    found: dict[str, str] = {}
    for line in filter(str.strip, lines):
        own = _one(line) if one_a_line else _several(line) or _one(_alone(line))
        for name in found.keys() & own.keys():
            raise PlaygroundError(f"{name} is given twice. Give it once.", name)
        found |= own
    return found


def write_assignments(settings: Mapping[str, Any]) -> str:
    """As `read_assignments` reads them. That form has no lists, so of a list only a lone item is written."""

    def spelt(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value)
        return text if re.fullmatch(r"[\w.+-]+", text) else json.dumps(text, ensure_ascii=False)

    lone = {name: v[0] if isinstance(v, list) and len(v) == 1 else v for name, v in settings.items()}
    return ", ".join(f"{name}={spelt(value)}" for name, value in lone.items() if not isinstance(value, list))


def read_object(value: Any, longest: int = _LONGEST_OBJECT) -> Any:
    """A mapping of plain data, which may be typed as JSON or as name=value. Else it raises ValueError."""
    try:
        if isinstance(value, str) and value.lstrip().startswith("{"):
            value = json.loads(value)
        elif isinstance(value, str):
            value = {name: _plain(text) for name, text in read_assignments(value.splitlines()).items()}
        as_json = json.dumps(dict(value) if isinstance(value, Mapping) else value, allow_nan=False)
    except (TypeError, RecursionError, PlaygroundError) as error:
        raise ValueError("not plain data") from error
    if len(as_json) > longest:
        raise ValueError("too long")
    return json.loads(as_json)


def _plain(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _several(line: str) -> dict[str, str]:
    found, start = {}, 0
    while match := _SHORT.match(line, start):
        name, value, start = match[1], match[2], match.end()
        found[setting_name(name)] = json.loads(value) if value[0] == '"' else value
    return {} if line[start:].strip() else found


def _alone(line: str) -> str:
    """A long value would swallow the settings after it."""
    if re.search(r"[\s,][\w-]++\s*+=", line.partition("=")[2]):
        message = (
            f"{line!r:.80} could be one setting or several. Put a value with spaces or commas in quotes."
        )
        raise PlaygroundError(message)
    return line


def _one(line: str) -> dict[str, str]:
    name, equals, value = line.partition("=")
    if not equals:
        raise PlaygroundError(f"Write a setting as name=value, such as steps=8; got {line!r:.80}.")
    return {setting_name(name): value.strip()}
