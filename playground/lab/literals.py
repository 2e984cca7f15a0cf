"""Lists and mappings that were written into one cell of a table, as JSON or as Python prints them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_LONGEST = 100_000
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# NumPy puts no commas between items, and wraps a nested list as array([...], dtype=object).
_PARTS = re.compile(
    rf"""(?P<item>{_STRING}|\d[\d.]*+)(?P<gap>\s++(?=['"\d-]))?|\barray(?=\()|,\s*+dtype=[\w'<]+|(?P<open>['"].*)"""
)


def literal(cell: Any) -> Any:
    """What the cell spells, or else the cell itself. Nothing in it is run."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) and len(cell) < _LONGEST):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.literal_eval(_PARTS.sub(_as_python, cell.strip()))
    return cell


def is_from_numpy(cell: Any) -> bool:
    """As the datasets library writes a list to CSV."""
    return isinstance(cell, str) and any(part["gap"] for part in _PARTS.finditer(cell[:_LONGEST]))


def _as_python(part: re.Match[str]) -> str:
    return (part["item"] or part["open"] or "") + ("," if part["gap"] else "")
