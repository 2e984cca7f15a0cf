"""The settings that a sweep varies, and the values that each takes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice
from os import PathLike, fspath
from typing import Any

from playground.engines.base import SETTINGS, Kind
from playground.errors import PlaygroundError
from playground.settings.assignments import setting_name
from playground.settings.description import controls, validate
from playground.settings.images import PICTURES
from playground.settings.loading import LoadOptions

MAX_VALUES = 64
VARIANT = "variant"  # the name of the axis that named variants make
SYNTAX = "a list such as 4,8,16, or a range such as 1..4, 0..1+0.25 or 2..32x2"

_NUMBER = r"\s*(-?(?:\d{1,18}(?:\.\d{1,18})?|\.\d{1,18}))\s*"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?:([+x]){_NUMBER})?")
# These find the commas and brackets in a list of JSON values or regexes, passing over strings and escapes.
_JSON_MARKS = re.compile(r'"(?:\\.|[^"\\])*+"?|[][{},]')
_MARKS = dict.fromkeys(("json_schema", "choices", "rule_options", "logit_bias"), _JSON_MARKS) | {
    "regex": re.compile(r"\\.|\[(?:\\.|[^]\\])*+]?|[(){},]")
}


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Any, ...]
    meanings: tuple[dict[str, Any], ...] = ()  # where the values are names, the settings of each

    def settings_at(self, index: int) -> dict[str, Any]:
        return self.meanings[index] if self.meanings else {self.name: self.values[index]}

    @property
    def setting_names(self) -> set[str]:
        return {name for index in range(len(self.values)) for name in self.settings_at(index)}

    def to_dict(self) -> dict[str, Any]:
        notes = [", ".join(f"{name}={label(v)}" for name, v in one.items()) for one in self.meanings]
        return {"name": self.name, "labels": list(map(label, self.values))} | (
            {"notes": notes} if notes else {}
        )


def sweepable(kind: Kind) -> list[str]:
    names = [name for name in controls(SETTINGS[kind]) if name not in ("canvas", "until", *PICTURES)]
    return [*names, "model", "quantization"]


def parse_axes(vary: Any, kind: Kind) -> list[Axis]:
    vary = {} if vary is None else vary
    if not isinstance(vary, Mapping) or len(vary) > 2:
        accepted = "one or two settings, each with its values"
        raise PlaygroundError(f"vary takes {accepted}; got {vary!r:.120}.", "vary")
    axes = [_axis(setting_name(name), values, kind) for name, values in vary.items()]
    if len({axis.name for axis in axes}) < len(axes):
        raise PlaygroundError(f"{axes[0].name} is varied twice. Choose another second setting.", "vary")
    return axes


def label(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return " ".join(map(repr, value)) or "none"
    return f"{value:.10g}" if isinstance(value, float) else str(value) or "none"


def point_name(values: Mapping[str, Any]) -> str:
    return ", ".join(value if name == VARIANT else f"{name} {label(value)}" for name, value in values.items())


def check_sweepable(name: str, kind: Kind) -> None:
    if name not in (known := sweepable(kind)):
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, n=1))
        message = f"{name!r:.80} cannot be varied for {kind} models.{hint} Accepted: {', '.join(known)}."
        raise PlaygroundError(message, "vary")


def _axis(name: str, given: Any, kind: Kind) -> Axis:
    check_sweepable(name, kind)
    if isinstance(given, str):
        given = _expand(name, given, kind)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise PlaygroundError(f"The values of {name} must be {SYNTAX}; got {given!r:.80}.", name)
    values = [checked_value(name, value, kind) for value in islice(given, MAX_VALUES + 1)]
    if not 1 <= len(values) <= MAX_VALUES:
        count = "more" if values else "none"
        raise PlaygroundError(f"{name} takes 1 to {MAX_VALUES} values, as {SYNTAX}; got {count}.", name)
    for value in values:
        if values.count(value) > 1:
            raise PlaygroundError(f"{name} has the value {label(value)} twice. Give each once.", name)
    return Axis(name, tuple(values))


def checked_value(name: str, value: Any, kind: Kind) -> Any:
    if value is None:
        raise PlaygroundError(f"The values of {name} cannot include None. Name each value.", name)
    if name != "model":
        return getattr(
            validate(LoadOptions if name == "quantization" else SETTINGS[kind], {name: value}), name
        )
    if not isinstance(value, str | PathLike) or not value:
        raise PlaygroundError(f"model must be a hub id or a folder; got {value!r:.80}.", name)
    return fspath(value)


def _expand(name: str, text: str, kind: Kind) -> Iterator[Any]:
    control = controls(SETTINGS[kind]).get(name)
    numeric = control is not None and control.kind in ("integer", "number")
    for item in filter(None, map(str.strip, _items(name, text))):
        if name == "choices":
            yield _from_json(item)
        elif not numeric or not (".." in item or ":" in item):
            yield item
        elif match := _RANGE.fullmatch(item):
            yield from _range(name, item, *match.groups())
        else:
            raise PlaygroundError(f"The values of {name} must be {SYNTAX}; got {item!r:.80}.", name)


def _items(name: str, text: str) -> Iterator[str]:
    """A comma within brackets belongs to its value, as in the regex \\d{1,3}."""
    depth = start = 0
    for mark in re.finditer(_MARKS.get(name, ","), text):
        depth += (mark[0] in ("(", "[", "{")) - (mark[0] in (")", "]", "}"))
        if mark[0] == "," and depth <= 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]


def _from_json(item: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(item)
    raise PlaygroundError(
        f'Each value of choices must be a list such as ["a","b"]; got {item!r:.80}.', "choices"
    )


def _range(name: str, item: str, first: str, last: str, sign: str | None, by: str | None) -> Iterator[str]:
    """Both ends are included. Decimals keep 0.1 + 0.2 at 0.3."""
    value, end, step = Decimal(first), Decimal(last), Decimal(by or 1)
    rises = value > 0 and step > 1 if sign == "x" else step > 0
    if not rises or value > end:
        raise PlaygroundError(f"A range of {name} must rise from its start to its end; got {item!r}.", name)
    if by is None and (value % 1 or end % 1):
        raise PlaygroundError(f"The range {item!r} of {name} needs a step, such as {item}+0.1.", name)
    while value <= end:
        yield format(value.normalize(), "f")
        value = value * step if sign == "x" else value + step
