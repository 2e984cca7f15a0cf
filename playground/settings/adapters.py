"""How an adapter is named: NAME, or NAME:WEIGHT."""

import re
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike, fspath
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, Self

from playground.errors import PlaygroundError

MAX_WEIGHT = 4
_MOST_ADAPTERS = 8
_LONGEST_NAME = 1024
_WEIGHTED = re.compile(r"(?P<name>.*):\s*(?P<weight>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")


class Adapter(NamedTuple):
    name: str  # a folder, a file, a hub id, or owner/repo:file.safetensors
    weight: float = 1.0

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _WEIGHTED.fullmatch(text.strip())
        return cls(match["name"].strip(), float(match["weight"])) if match else cls(text.strip())

    def __str__(self) -> str:
        return self.name if self.weight == 1 else f"{self.name}:{self.weight:.15g}"

    @property
    def stem(self) -> str:
        """The last part of its name, which stays the same when it is moved."""
        return PureWindowsPath(self.name.replace(":", "/")).name.removesuffix(".safetensors")


def read_adapters(given: Any) -> tuple[str, ...]:
    """In one spelling, from a name, a list of names, or a mapping of names to weights."""
    if isinstance(given, str | PathLike):
        given = [given]
    if not isinstance(given, Mapping | list | tuple) or len(given) > _MOST_ADAPTERS:
        raise _refusal(given)
    pairs: Iterable[tuple[Any, Any]] = (
        given.items() if isinstance(given, Mapping) else ((name, None) for name in given if name != "")
    )
    adapters = [_checked(name, weight) for name, weight in pairs]
    if len({adapter.name for adapter in adapters}) < len(adapters):
        raise PlaygroundError("An adapter is named twice. Name it once, with a higher weight.", "adapter")
    return tuple(map(str, adapters))


def _checked(name: Any, weight: Any) -> Adapter:
    if not isinstance(name, str | PathLike) or len(fspath(name)) > _LONGEST_NAME:
        raise _refusal(name)
    adapter = Adapter.parse(fspath(name))
    if not adapter.name or not adapter.name.isprintable():
        raise _refusal(name)
    weight = adapter.weight if weight is None else weight
    if isinstance(weight, bool) or not isinstance(weight, Real) or not abs(float(weight)) <= MAX_WEIGHT:
        accepted = f"a number from {-MAX_WEIGHT} to {MAX_WEIGHT}"
        raise PlaygroundError(f"An adapter's weight must be {accepted}; got {weight!r:.80}.", "adapter")
    return Adapter(adapter.name, float(weight))


def _refusal(given: Any) -> PlaygroundError:
    accepted = f"a folder, a file or a hub id, as NAME or NAME:WEIGHT, or up to {_MOST_ADAPTERS} of those"
    return PlaygroundError(f"adapter must be {accepted}; got {given!r:.80}.", "adapter")
