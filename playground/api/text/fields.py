"""From the fields that clients send, under any server's names, to text settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.settings.description import checked
from playground.settings.text import MAX_LENGTH, TextSettings

ALIASES = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_new_tokens", "gen_length"), "length"),
    **dict.fromkeys(("num_inference_steps", "max_denoising_steps", "max_nfe"), "steps"),
    "stop_sequences": "stop",
    "block_size": "block_length",
    "diffusion_blocks": "n_blocks",
    "alg_temp": "order_temperature",
}
# These cannot change an answer.
_IGNORED = frozenset(
    {"user", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls", "prediction"}
    | {"prompt_cache_key", "prompt_cache_retention", "cache_prompt", "keep_alive", "use_cache"}
)
# What cannot be honoured, with the values that ask for nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("presence_penalty", "top_logprobs", "min_p", "top_a", "min_tokens"), (0,)),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", "length_penalty", "typical_p", "best_of"), (1,)),
    **dict.fromkeys(("tools", "functions", "stop_token_ids"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(
        ("logprobs", "enable_thinking", "include_stop_str_in_output", "details", "watermark"), (False,)
    ),
    **dict.fromkeys(("audio", "web_search_options"), ()),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "skip_special_tokens": (True,),
    "chat_template_kwargs": ({}, {"enable_thinking": False}),
}
_BARRED = 100.0  # an end penalty that no stop token survives


class Fields:
    """A request's settings, checked. Errors name a setting as the client did."""

    def __init__(self, sent: Mapping[str, Any]) -> None:
        self._values: dict[str, Any] = {}
        self._spellings: dict[str, str] = {}
        for name, value in sent.items():
            self._take(name, value)
        self._blocks = self._values.pop("n_blocks", None)
        with self.in_clients_words():
            if self._blocks is not None and not (
                type(self._blocks) is int and 1 <= self._blocks <= MAX_LENGTH
            ):
                message = (
                    f"n_blocks must be a whole number from 1 to {MAX_LENGTH:,}; got {self._blocks!r:.80}."
                )
                raise PlaygroundError(message, "n_blocks")
            self._values = checked(TextSettings, self._values)

    @property
    def need_model(self) -> bool:
        """Whether the length is in blocks, and the blocks are the model's own."""
        return self._blocks is not None and "block_length" not in self._values

    def settings(self, model: ModelDescription | None = None) -> dict[str, Any]:
        if self._blocks is None:
            return self._values
        values = dict(self._values)
        if model and self.need_model:
            values["block_length"] = model.resolve({"preset": values.get("preset")})["block_length"]
        length = self._blocks * values["block_length"]
        self._spellings.setdefault("length", self._spellings["n_blocks"])
        return values | {"length": min(length, values.get("length", length))}

    @contextmanager
    def in_clients_words(self) -> Iterator[None]:
        try:
            yield
        except PlaygroundError as error:
            spelling = self._spellings.get(error.setting or "", error.setting)
            if spelling == error.setting:
                raise
            raise type(error)(f"{spelling}: {error}", spelling) from None

    def _take(self, name: str, value: Any) -> None:
        if value is None or name in _IGNORED or (name in ("seed", "top_k") and value == -1):
            return
        if name in _NEUTRAL:
            if value not in _NEUTRAL[name]:
                neutral = f", or send {_NEUTRAL[name][0]!r}" if _NEUTRAL[name] else ""
                raise PlaygroundError(f"{name} is not supported. Leave it out{neutral}.", name)
        elif name == "ignore_eos":
            if not isinstance(value, bool):
                raise PlaygroundError(f"ignore_eos must be true or false; got {value!r:.80}.", name)
            if value:
                self._set("eos_penalty", _BARRED, name)
        elif name == "stop":
            self._set(
                name,
                [s for s in value if s != ""] if isinstance(value, list) else [] if value == "" else value,
                name,
            )
        else:
            self._set(ALIASES.get(name, name), value, name)

    def _set(self, setting: str, value: Any, spelling: str) -> None:
        if setting in self._values and self._values[setting] != value:
            message = f"{self._spellings[setting]} and {spelling} both set {setting}, and differ. Send one."
            raise PlaygroundError(message, spelling)
        self._values[setting], self._spellings[setting] = value, spelling
