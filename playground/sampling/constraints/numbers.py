"""Regexes for the JSON numbers that lie within a schema's bounds."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import ceil, floor
from typing import Any

from playground.sampling.constraints.patterns import either

_EXACT_DIGITS = 15  # a float keeps this many, so no such number is rounded across its bound
_MOST_DECIMALS = 6
_MOST_MULTIPLES = 2001
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"
NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?(?:[eE][+-]?[0-9]{1,2})?"


def within(bounds: Mapping[str, Any], whole: bool, most_decimals: int = _MOST_DECIMALS) -> list[str]:
    """Alternatives, of which there are none if no number fits."""
    options: list[str] = []
    for decimals in range(1 if whole else most_decimals + 1):
        low, high = scaled_range(bounds, decimals)
        options += _unsigned(max(low, 0), high, decimals)
        options += [f"-{option}" for option in _unsigned(max(-high, 1), -low, decimals)]
    return options


def multiples(bounds: Mapping[str, Any], step: Fraction) -> list[str] | None:
    """As `within`, or None if the step is too fine.

    Where a step divides a power of ten, the last digits decide. Else those nearest 0 are listed.
    """
    if (
        decimals := next((d for d in range(_MOST_DECIMALS + 1) if (step * 10**d).denominator == 1), None)
    ) is None:
        return None
    unit, (low, high) = int(step * 10**decimals), scaled_range(bounds, decimals)
    if unit == 1:
        return within(bounds, False, decimals)
    first, last = -(-low // unit), high // unit
    periods = (10**digits for digits in range(decimals, _EXACT_DIGITS))
    period = next((period for period in periods if period % unit == 0), None)
    if last - first < _MOST_MULTIPLES or period is None or period > unit * _MOST_MULTIPLES:
        first = max(first, min(-(_MOST_MULTIPLES // 2), last - _MOST_MULTIPLES + 1))
        counts = range(first, min(last + 1, first + _MOST_MULTIPLES))
        return ["-" * (count < 0) + _spelt(abs(count) * unit, 1, decimals) for count in counts]
    positive = _unsigned_multiples(max(low, 0), high, unit, period, decimals)
    negative = _unsigned_multiples(max(-high, 1), -low, unit, period, decimals)
    return [*positive, *(f"-{option}" for option in negative)]


def _unsigned_multiples(low: int, high: int, unit: int, period: int, decimals: int) -> Iterator[str]:
    """A number is its leading digits, and an ending that lies within one period."""
    width, first, last = len(str(period)) - 1 - decimals, low // period, high // period
    for lead in sorted({first, last}) if low <= high else ():
        start, end = max(low - lead * period, 0), min(high - lead * period, period - 1)
        if endings := _endings(start, end, unit, width if lead else 1, decimals):
            yield str(lead or "") + either(endings)
    if leads := list(_unsigned(first + 1, last - 1, 0)):
        yield either(leads) + either(_endings(0, period - 1, unit, width, decimals))


def _endings(start: int, end: int, unit: int, width: int, decimals: int) -> list[str]:
    return [_spelt(number, width, decimals) for number in range(start + -start % unit, end + 1, unit)]


def _spelt(number: int, width: int, decimals: int) -> str:
    """With at least `width` whole digits, and with or without zeros at the end of its decimals."""
    whole, part = divmod(number, 10**decimals)
    digits, kept = str(whole).zfill(width) if whole or width else "", f"{part:0{decimals}}".rstrip("0")
    if kept:
        return rf"{digits}\.{kept}0{{0,{decimals - len(kept)}}}"
    return digits + rf"(?:\.0{{1,{decimals}}})?" * bool(decimals)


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
