"""How a control is described, and how values are checked against that description."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from numbers import Integral
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from playground.errors import PlaygroundError

MAX_SEED = 2**53 - 1  # the largest integer that survives JSON in a browser


def describe(default: Any, label: str, help: str, **limits: Any) -> Any:
    return Field(default, title=label, description=help, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        is_switch = cls.model_fields[str(info.field_name)].annotation in (bool, bool | None)
        if isinstance(value, bool) and not is_switch:
            raise ValueError("not a switch")
        return value


@dataclass(frozen=True)
class Control:
    """One setting, in the form that widgets, flags and error messages are built from."""

    name: str
    label: str
    help: str
    kind: Literal["integer", "number", "boolean", "choice", "string", "array", "object"]
    low: float | None
    high: float | None
    choices: tuple[str, ...]
    can_be_off: bool
    accepted: str


@cache
def controls(model: type[BaseModel]) -> dict[str, Control]:
    properties = model.model_json_schema(by_alias=False)["properties"]
    return {name: _control(name, schema) for name, schema in properties.items()}


def _control(name: str, schema: dict[str, Any]) -> Control:
    main, *others = schema.get("anyOf", [schema])
    choices = tuple(main.get("enum") or ([main["const"]] if "const" in main else []))
    can_be_off = any(other.get("const") == "off" for other in others)
    return Control(
        name=name,
        label=schema.get("title", name),
        help=schema.get("description", ""),
        kind="choice" if choices else main.get("type", "string"),
        low=main.get("minimum"),
        high=main.get("maximum"),
        choices=choices,
        can_be_off=can_be_off,
        accepted=(schema.get("x-accepted") or _accepted(main, choices))
        + (', or "off"' if can_be_off else ""),
    )


def _accepted(schema: dict[str, Any], choices: tuple[str, ...]) -> str:
    if choices:
        return "one of " + ", ".join(choices)
    kind = schema.get("type", "string")
    if "maxItems" in schema:
        return f"at most {schema['maxItems']} strings of 1 to {schema['items']['maxLength']} characters"
    if "maxLength" in schema:
        return f"text of at most {schema['maxLength']:,} characters"
    if kind == "object":
        return "names with plain values, as a short JSON object or as name=value"
    if "pattern" in schema:
        return "a name"
    noun = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "array": "a list"}
    span = f" from {schema['minimum']:,} to {schema['maximum']:,}" if "maximum" in schema else ""
    return noun.get(kind, "text") + span


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Build `model` from the values that are not None, or say what is wrong with them."""
    known = controls(model)
    for name in values:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise PlaygroundError(f"Unknown setting {name!r}.{hint} Accepted: {', '.join(known)}.", name)
    try:
        return model(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]).lower().removeprefix("playground_")  # it may be the variable's name
        message = f"{name} must be {known[name].accepted}; got {first['input']!r:.80}."
        raise PlaygroundError(message, name) from None


class Given(dict[str, Any]):
    """The settings that a caller set, after their check. A copy with changes is a plain dict again."""


def checked(model: type[BaseModel], values: Mapping[str, Any]) -> Given:
    """The values that are not None, in their proper types. What has been checked passes as it is."""
    if isinstance(values, Given):
        return values
    valid = validate(model, values)
    return Given((name, value) for name, value in valid if name in valid.model_fields_set)


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    """For the arguments whose range depends on a run."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise PlaygroundError(f"{name} must be a whole number from {low} to {high}; got {value!r:.80}.")
    return int(value)


def draw_seed() -> int:
    return secrets.randbelow(2**31)
