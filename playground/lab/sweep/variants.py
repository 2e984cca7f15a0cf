"""Named sets of settings, which a sweep takes as one axis."""

from collections.abc import Mapping
from typing import Any

from playground.engines.base import Kind
from playground.errors import PlaygroundError
from playground.lab.sweep.axes import MAX_VALUES, VARIANT, Axis, check_sweepable, checked_value
from playground.settings.assignments import read_assignments, setting_name

Variants = dict[str, dict[str, Any]]

_LONGEST_NAME = 80


def read_variants(given: Any) -> Variants:
    """From a mapping of names to settings, or from lines such as "fast: preset=fast, steps=8"."""
    if given is None:
        return {}
    if isinstance(given, str):
        named = [_split(line) for line in given.splitlines() if line.strip()]
    else:
        named = list(given.items()) if isinstance(given, Mapping) else []
    if not 1 <= len(named) <= MAX_VALUES:
        accepted = f"1 to {MAX_VALUES} names, each with its settings, as in fast: preset=fast"
        raise PlaygroundError(f"variants takes {accepted}; got {given!r:.120}.", "variants")
    variants: Variants = {}
    for name, settings in named:
        if not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
            message = f"A variant's name is a text of up to {_LONGEST_NAME} characters; got {name!r:.100}."
            raise PlaygroundError(message, "variants")
        if name in variants:
            raise PlaygroundError(f"Two variants are named {name}. Rename one.", "variants")
        variants[name] = _settings(name, settings)
    return variants


def variant_axis(variants: Variants, kind: Kind) -> Axis:
    checked = []
    for name, settings in variants.items():
        try:
            for setting in settings:
                check_sweepable(setting, kind)
            checked.append({key: checked_value(key, value, kind) for key, value in settings.items()})
        except PlaygroundError as error:
            raise PlaygroundError(f"In the variant {name}: {error}", "variants") from None
    return Axis(VARIANT, tuple(variants), tuple(checked))


def _split(line: str) -> tuple[str, str]:
    """Settings without a name are their own name."""
    name, _, settings = line.partition(":")
    return (line.strip()[:_LONGEST_NAME], line) if "=" in name else (name.strip(), settings)


def _settings(name: str, given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        return dict(read_assignments(given.splitlines()))
    if not isinstance(given, Mapping | None):
        message = f"The variant {name} must map settings to values; got {given!r:.80}."
        raise PlaygroundError(message, "variants")
    return {setting_name(key): value for key, value in (given or {}).items() if value is not None}
