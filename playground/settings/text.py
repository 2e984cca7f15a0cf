"""Every control of a text run, described once."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from playground.errors import PlaygroundError
from playground.settings.assignments import read_object
from playground.settings.description import MAX_SEED, Settings, describe

MAX_LENGTH = 8192
RULE_NAME = r"\w[\w.-]{0,63}"
_BIASES = "token ids, each with a number from -100 to 100"
UNCONSTRAINED = ("stop", "speculate", "thinking")  # these cannot go with a constraint
CONSTRAINTS = ("json_schema", "regex", "choices")
REVISING = ("revise", "strength", "lock")
USUAL_STRENGTH = 0.2
_LONGEST_SCHEMA = 200_000  # characters, as JSON

Off = Literal["off"]
Order = Literal["confidence", "margin", "entropy", "random", "left_to_right"]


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
    sub_block_length: Annotated[int, Field(ge=1, le=MAX_LENGTH)] | Off = describe(
        "off", "Sub-block length", "A block is filled in parts of this many tokens, left to right."
    )
    speculate: bool = describe(
        False, "Speculate", "Draft a block by diffusion, and keep what the model would write left to right."
    )
    rule: str = describe(
        "off", "Rule", "A named rule that chooses what to commit and to mask again.", pattern=f"^{RULE_NAME}$"
    )
    rule_options: dict[str, Any] = describe({}, "Rule options", "The rule's options, such as factor=1.5.")
    json_schema: dict[str, Any] | None = describe(
        None,
        "JSON schema",
        "The answer is JSON that fits this.",
        json_schema_extra={"x-accepted": f"a JSON object of at most {_LONGEST_SCHEMA:,} characters"},
    )
    regex: str | None = describe(None, "Regex", "The whole answer matches this.", max_length=10_000)
    choices: list[Annotated[str, Field(min_length=1, max_length=1024)]] = describe(
        [], "Choices", "The answer is one of these.", max_length=1000
    )
    thinking: bool = describe(False, "Thinking", "Reason before answering. That takes part of the length.")
    presence_penalty: float = describe(
        0.0, "Presence penalty", "Subtracted from the logit of each token that has been used.", ge=-2, le=10
    )
    repetition_penalty: float = describe(
        1.0,
        "Repetition penalty",
        "Divides the logits of tokens in the prompt or answer. 1 is off.",
        ge=0.1,
        le=10,
    )
    min_p: float = describe(
        0.0, "Min-p", "Draw from tokens at least this share as likely as the best. 0 is off.", ge=0, le=1
    )
    logit_bias: dict[str, float] = describe(
        {},
        "Logit bias",
        "Added to the logits of token ids, from -100 to 100, as in 42=-100.",
        json_schema_extra={"x-accepted": _BIASES},
    )

    revise: str | None = describe(None, "Revise", "A text to start from, of which a part is written anew.")
    strength: Annotated[float, Field(ge=0, le=1)] | None = describe(
        None,
        "Strength",
        f"The share of that text to write anew, surprises first. {USUAL_STRENGTH} by default.",
    )
    lock: list[Annotated[str, Field(min_length=1, max_length=1024)]] = describe(
        [], "Lock", "Words or phrases of that text that stay.", max_length=1000
    )

    @field_validator("json_schema", mode="before")
    @classmethod
    def _accept_a_typed_schema_or_a_model(cls, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, BaseModel):
            value = value.model_json_schema()
        if isinstance(value, str) and not value.lstrip().startswith("{"):
            return value.strip() or None
        schema = read_object(value, _LONGEST_SCHEMA)
        json.dumps(schema, ensure_ascii=False).encode()  # half a surrogate pair could not be saved
        return schema

    @field_validator("regex")
    @classmethod
    def _take_an_empty_box_for_none(cls, value: str | None) -> str | None:
        return value or None

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _read_biases(cls, value: Any) -> Any:
        biases = read_object(value, _LONGEST_SCHEMA)
        for token, bias in biases.items() if isinstance(biases, dict) else ():
            if not (re.fullmatch("[0-9]{1,9}", token) and type(bias) in (int, float) and abs(bias) <= 100):
                raise ValueError("not a bias")
        return biases

    @field_validator("stop", "lock", mode="before")
    @classmethod
    def _accept_one_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("rule_options", mode="before")
    @classmethod
    def _accept_typed_options(cls, value: Any) -> Any:
        return read_object(value)


def constraint_in(settings: Mapping[str, Any]) -> str | None:
    """The setting that the answer must fit, if there is one. An empty schema asks for any JSON."""
    named = [name for name in CONSTRAINTS if settings.get(name) not in (None, "", [])]
    if not named:
        return None
    for other in (*named[1:], "canvas", "revise", *UNCONSTRAINED):
        if settings.get(other) not in (None, [], False):
            raise PlaygroundError(f"{other} cannot be used with {named[0]}. Leave one of them out.", other)
    return named[0]
