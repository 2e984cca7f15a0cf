"""Regexes for the JSON numbers that lie within a schema's bounds."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import ceil, floor
from typing import Any

from playground.sampling.constraints.patterns import either

_EXACT_DIGITS = 15  # a float keeps this many, so no such number is rounded across its bound
_MOST_DECIMALS = 6
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"
NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?(?:[eE][+-]?[0-9]{1,2})?"


def within(bounds: Mapping[str, Any], whole: bool) -> list[str]:
    """Alternatives, of which there are none if no number fits."""
    options: list[str] = []
    for decimals in range(1 if whole else _MOST_DECIMALS + 1):
        low, high = scaled_range(bounds, decimals)
        options += _unsigned(max(low, 0), high, decimals)
        options += [f"-{option}" for option in _unsigned(max(-high, 1), -low, decimals)]
    return options


def scaled_range(bounds: Mapping[str, Any], decimals: int = 0) -> tuple[int, int]:
    """The lowest and highest number that fits, counted in units of its last decimal."""
    scaled = {name: Fraction(str(bounds[name])) * 10**decimals for name in BOUNDS if name in bounds}
    reach = 10**_EXACT_DIGITS - 1
    if not decimals:  # whole numbers are exact at any size
        reach = max([reach, *(10 * ceil(abs(bound)) for bound in scaled.values())])
    lows = [ceil(scaled.get("minimum", -reach)), floor(scaled.get("exclusiveMinimum", -reach - 1)) + 1]
    highs = [floor(scaled.get("maximum", reach)), ceil(scaled.get("exclusiveMaximum", reach + 1)) - 1]
    return max(*lows, -reach), min(*highs, reach)


def _unsigned(low: int, high: int, decimals: int) -> Iterator[str]:
    while low <= high:
        width = max(len(str(low)), decimals + 1)
        last = min(high, 10**width - 1)
        yield _between(_written(low, width, decimals), _written(last, width, decimals))
        low = last + 1


def _written(number: int, width: int, decimals: int) -> str:
    digits = str(number).zfill(width)
    return f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits


def _between(low: str, high: str) -> str:
    """Both have the same length, and their points in the same place."""
    if not low:
        return ""
    if low[0] == high[0]:
        return low[0].replace(".", r"\.") + _between(low[1:], high[1:])
    zeros, nines = ("".join(c if c == "." else digit for c in low[1:]) for digit in "09")
    first, last, options = int(low[0]), int(high[0]), []
    if low[1:] != zeros:
        options.append(low[0] + _between(low[1:], nines))
        first += 1
    if high[1:] != nines:
        options.append(high[0] + _between(zeros, high[1:]))
        last -= 1
    if first <= last:
        options.append(f"[{first}-{last}]" + zeros.replace(".", r"\.").replace("0", "[0-9]"))
    return either(options)
