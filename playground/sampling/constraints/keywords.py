"""The keywords of JSON Schema that are enforced or mean nothing to an answer. All others are refused."""

from collections.abc import Callable
from typing import Any

from playground.errors import PlaygroundError
from playground.sampling.constraints.numbers import BOUNDS

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_NOTES = frozenset(
    {"title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"}
    | {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
)
_LARGEST_BOUND = 1e30

_Shape = tuple[Callable[[Any], bool], str]


def _list_of(kind: type | Any, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


_COUNT: _Shape = (lambda value: type(value) is int and value >= 0, "a whole number from 0")
_BOUND: _Shape = (lambda v: type(v) in (int, float) and abs(v) <= _LARGEST_BOUND, "a number within ±1e30")
_SWITCH: _Shape = (lambda value: isinstance(value, bool), "true or false")
_TEXT: _Shape = (lambda value: isinstance(value, str), "text")
_SCHEMA: _Shape = (lambda value: isinstance(value, dict | bool), "a schema")
_SCHEMAS: _Shape = (lambda value: _list_of(dict | bool, value), "a list of schemas")
_TYPE: _Shape = (lambda value: all(name in TYPES for name in listed(value)), f"among {', '.join(TYPES)}")

# By the type that they apply to.
OF_TYPE: dict[str, dict[str, _Shape]] = {
    "object": {
        "properties": (lambda value: isinstance(value, dict), "an object of schemas"),
        "required": (lambda value: _list_of(str, value), "a list of names"),
        "additionalProperties": _SCHEMA,
        "propertyNames": _SCHEMA,
        "patternProperties": (lambda value: isinstance(value, dict), "an object of schemas"),
        "minProperties": _COUNT,
        "maxProperties": _COUNT,
    },
    "array": {
        "items": _SCHEMA,
        "prefixItems": _SCHEMAS,
        "minItems": _COUNT,
        "maxItems": _COUNT,
        "uniqueItems": _SWITCH,
    },
    "string": {
        "minLength": _COUNT,
        "maxLength": _COUNT,
        "pattern": (lambda value: isinstance(value, str | tuple), "text"),
        "format": _TEXT,
        "contentEncoding": _TEXT,
        "contentMediaType": _TEXT,
        "contentSchema": _SCHEMA,
    },
    "number": dict.fromkeys((*BOUNDS, "multipleOf"), _BOUND),
}
_ENFORCED: dict[str, _Shape] = {
    "type": _TYPE,
    "enum": (lambda value: isinstance(value, list), "a list"),
    "const": (lambda value: True, "any value"),
    "nullable": _SWITCH,
    "$ref": _TEXT,
    **dict.fromkeys(("anyOf", "oneOf", "allOf"), _SCHEMAS),
    **{name: shape for shapes in OF_TYPE.values() for name, shape in shapes.items()},
}


def enforced(schema: Any, path: str) -> dict[str, Any]:
    """The schema's keywords without its notes, each checked."""
    if schema is True:
        return {}
    if schema is False or (isinstance(schema, dict) and schema.get("not") in ({}, True)):
        return {"enum": []}
    if not isinstance(schema, dict):
        raise refusal(path, f"a schema must be an object; got {schema!r:.80}")
    kept = {
        name: value
        for name, value in schema.items()
        if not (name in _NOTES or name.startswith("x-") or (name == "uniqueItems" and value is False))
    }
    if isinstance(kept.get("items"), list) and "prefixItems" not in kept:  # a tuple, as draft 7 writes it
        kept |= {"prefixItems": kept["items"], "items": kept.pop("additionalItems", True)}
    for name in kept.keys() & BOUNDS:  # zod bounds a float by the largest that there is
        if type(kept[name]) in (int, float):
            is_least = "inimum" in name
            kept[name] = max(kept[name], -_LARGEST_BOUND) if is_least else min(kept[name], _LARGEST_BOUND)
    for name, value in kept.items():
        if name not in _ENFORCED:
            raise refusal(path, f"{name:.80} cannot be enforced. Accepted: {', '.join(_ENFORCED)}")
        fits, accepted = _ENFORCED[name]
        if not fits(value):
            raise refusal(path, f"{name} must be {accepted}; got {value!r:.80}")
    return kept


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def refusal(path: str, cause: str) -> PlaygroundError:
    """A path is written with dots, since a server would take one with slashes for a file's, and hide it."""
    place = f", at {path.removeprefix('.'):.200}" if path else ""
    return PlaygroundError(f"In json_schema{place}, {cause}.", "json_schema")
