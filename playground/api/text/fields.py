"""From the fields that clients send, under any server's names, to text settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from playground.api.text.spellings import READERS
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.settings.description import checked
from playground.settings.text import MAX_LENGTH, TextSettings

CEILINGS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
ALIASES = {
    **dict.fromkeys(("max_new_tokens", "gen_length"), "length"),
    **dict.fromkeys(("enable_thinking", "think"), "thinking"),
    **{"guided_json": "json_schema", "guided_regex": "regex", "guided_choice": "choices"},
    "repeat_penalty": "repetition_penalty",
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
    | {"prompt_cache_options", "include_reasoning", "client_metadata"}
)
# Fields that are not supported, or not on this route. Each is accepted only with these harmless values.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("top_logprobs", "top_a", "min_tokens"), (0,)),
    **dict.fromkeys(("length_penalty", "typical_p", "best_of"), (1,)),
    **dict.fromkeys(("tools", "functions", "stop_token_ids"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("logprobs", "include_stop_str_in_output", "details", "watermark"), (False,)),
    **dict.fromkeys(("audio", "web_search_options", "moderation"), ()),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "skip_special_tokens": (True,),
}


class Fields:
    """A request's settings, checked. Errors name a setting as the client did."""

    def __init__(self, sent: Mapping[str, Any]) -> None:
        self._values: dict[str, Any] = {}
        self._spellings: dict[str, str] = {}
        self.ceiling: int | None = None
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
            if self.ceiling and self._values.get("length", 0) > self.ceiling:
                message = f"length is above the ceiling of {self.ceiling:,} tokens. Send one of them."
                raise PlaygroundError(message, "length")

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
        return values | {"length": min(length, values.get("length", self.ceiling or length))}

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
        if value is None or name in _IGNORED or (name in ("seed", "top_k", *CEILINGS) and value == -1):
            return
        if name in _NEUTRAL:
            if value not in _NEUTRAL[name]:
                neutral = f", or send {_NEUTRAL[name][0]!r}" if _NEUTRAL[name] else ""
                raise PlaygroundError(f"{name} is not supported. Leave it out{neutral}.", name)
        elif name in CEILINGS:
            self._lower_ceiling(name, value)
        else:
            meant = READERS[name](value) if name in READERS else {ALIASES.get(name, name): value}
            for setting, own in meant.items():
                if own is not None:
                    self._set(setting, own, name)

    def _lower_ceiling(self, name: str, value: Any) -> None:
        try:
            most = checked(
                TextSettings, {"length": min(value, MAX_LENGTH) if type(value) in (int, float) else value}
            )
        except PlaygroundError:
            raise PlaygroundError(f"{name} must be a whole number from 1; got {value!r:.80}.", name) from None
        self.ceiling = min(most["length"], self.ceiling or MAX_LENGTH)
        self._spellings.setdefault("length", name)

    def _set(self, setting: str, value: Any, spelling: str) -> None:
        if setting in self._values and self._values[setting] != value:
            message = f"{self._spellings[setting]} and {spelling} both set {setting}, and differ. Send one."
            raise PlaygroundError(message, spelling)
        self._values[setting], self._spellings[setting] = value, spelling
