"""Every control, described once: its default, range and help."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from numbers import Integral
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from playground.errors import PlaygroundError

MAX_LENGTH = 8192
MAX_SEED = 2**53 - 1  # the largest integer that survives JSON in a browser

Off = Literal["off"]
Order = Literal["confidence", "margin", "entropy", "random", "left_to_right"]
Quantization = Literal["none", "int8", "int4", "fp8", "f32", "f16", "q8_0", "q4_k_m"]
GGUF_TYPES = ("f32", "f16", "q8_0", "q4_k_m")  # these run on llama.cpp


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


class LoadOptions(Settings):
    """How a model is held."""

    device: str = describe("auto", "Device", "auto, cpu, mps, cuda or cuda:N.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = describe(
        "auto", "Precision", "The type that the model computes in. auto follows the hardware."
    )
    quantization: Quantization = describe("none", "Quantization", "Fewer bits for each weight save memory.")
    family: str | None = describe(None, "Family", "Overrides the family that is detected from the files.")

    max_context: int | None = describe(
        None, "Context", "The most tokens in a prompt plus its canvas.", ge=8, le=1_048_576
    )
    gpu_layers: int | None = describe(
        None, "GPU layers", "GGUF: how many layers go to the GPU; -1 is all.", ge=-1, le=9999
    )
    flash_attention: bool | None = describe(
        None, "Flash attention", "GGUF: faster and less exact. On, except for f32."
    )
    gemma_runner: str | None = describe(
        None, "DiffusionGemma runner", "GGUF: the path of llama-diffusion-gemma-visual-server."
    )


class TextSettings(Settings):
    """The settings of a text run. A model's family overrides these defaults."""

    preset: Literal["exact", "fast"] = describe("exact", "Preset", "The authors' sampler, or a quicker one.")
    steps: int = describe(
        128,
        "Steps",
        "Passes for the canvas. Fewer is faster, rougher.",
        ge=1,
        le=2 * MAX_LENGTH,
    )
    block_length: int = describe(
        32, "Block length", "Tokens filled together, block after block.", ge=1, le=MAX_LENGTH
    )
    length: int = describe(128, "Length", "Tokens on the canvas: the longest answer.", ge=1, le=MAX_LENGTH)
    temperature: float = describe(
        0.0, "Temperature", "0 takes the likeliest token; higher varies more.", ge=0, le=2
    )
    seed: int = describe(0, "Seed", "Repeats a run. Without one, a seed is drawn.", ge=0, le=MAX_SEED)
    order: Order = describe("confidence", "Order", "Which positions are committed first.")
    order_temperature: float = describe(
        0.0, "Order temperature", "Randomness in the choice of positions. 0 is off.", ge=0, le=10
    )
    top_p: float = describe(
        1.0, "Top-p", "Draw from the likeliest tokens up to this probability. 1 is off.", ge=0, le=1
    )
    top_k: int = describe(0, "Top-k", "Draw from this many likeliest tokens. 0 is off.", ge=0, le=1_000_000)
    threshold: Annotated[float, Field(ge=0, le=1)] | Off = describe(
        "off", "Threshold", "Also commit every token at least this confident."
    )
    entropy_bound: Annotated[float, Field(ge=0, le=100)] | Off = describe(
        "off", "Entropy bound", "Also commit the surest tokens within this many nats."
    )
    edit_threshold: Annotated[float, Field(ge=0, le=1)] | Off = describe(
        "off", "Edit threshold", "Replace a token in the block by one this confident."
    )
    edit_steps: int = describe(16, "Edit steps", "The most extra passes over a full block.", ge=0, le=64)
    cache: Literal["none", "prefix", "dual"] = describe(
        "none", "Cache", "Reuse the work outside the block. Faster, and approximate."
    )
    cfg_scale: float = describe(
        0.0, "Guidance", "Pushes the answer towards the prompt, at two passes a step. 0 is off.", ge=0, le=20
    )
    eos_penalty: float = describe(
        0.0, "End penalty", "Subtracted from the logits of stop tokens, for longer answers.", ge=-100, le=100
    )
    frequency_penalty: float = describe(
        0.0, "Frequency penalty", "Subtracted from a token's logit for each earlier use.", ge=-2, le=10
    )
    lookahead: Annotated[int, Field(ge=0, le=MAX_LENGTH)] | Off = describe(
        "off", "Lookahead", "Masks that the model sees after the block. Off, it sees the whole canvas."
    )
    early_stop: bool = describe(True, "Early stop", "End once everything before the first stop is final.")
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = describe(
        [], "Stop strings", "Strings that end the answer.", max_length=16
    )
    canvas: str | None = describe(None, "Canvas", "A starting text with holes, [MASK] or [MASK*8].")

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_stop_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class Control:
    """One setting, in the form that widgets, flags and error messages are built from."""

    name: str
    label: str
    help: str
    kind: Literal["integer", "number", "boolean", "choice", "string", "array"]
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
        accepted=_accepted(main, choices) + (', or "off"' if can_be_off else ""),
    )


def _accepted(schema: dict[str, Any], choices: tuple[str, ...]) -> str:
    if choices:
        return "one of " + ", ".join(choices)
    kind = schema.get("type", "string")
    if "maxItems" in schema:
        return f"at most {schema['maxItems']} strings of 1 to {schema['items']['maxLength']} characters"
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


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    """For the arguments whose range depends on a run."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise PlaygroundError(f"{name} must be a whole number from {low} to {high}; got {value!r:.80}.")
    return int(value)


def draw_seed() -> int:
    return secrets.randbelow(2**31)
