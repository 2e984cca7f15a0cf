"""Checks a prompt, and counts its tokens."""

import re
from copy import deepcopy
from threading import Lock
from typing import Any

from playground.engines.images.families import parameters
from playground.errors import PlaygroundError

_MAX_PROMPT_CHARACTERS = 32_000
# Other programs' marks in a prompt, and what to do here in their place.
_FOREIGN_SYNTAX = {
    re.compile(
        r"<(lora|lyco|hypernet):[^<>]*>", re.IGNORECASE
    ): "Name a LoRA as the model's adapter, and take this out",
    re.compile(
        r"\([^()]*:\s*-?(\d*\.\d+|\d)\s*\)|\(\([^()]+\)\)"
    ): "Words have no weights here, so say what matters first",
}


def check_text(text: Any, name: str) -> str:
    if not isinstance(text, str) or len(text) > _MAX_PROMPT_CHARACTERS:
        accepted = f"text of at most {_MAX_PROMPT_CHARACTERS:,} characters"
        raise PlaygroundError(f"{name} must be {accepted}; got {text!r:.80}.", name)
    if text.encode(errors="replace").decode() != text:
        raise PlaygroundError(f"{name} holds half of a surrogate pair. Send valid Unicode.", name)
    return text


def foreign_syntax(text: str) -> list[str]:
    """A warning for each kind that the text has."""
    found = ((pattern.search(text), cure) for pattern, cure in _FOREIGN_SYNTAX.items())
    return [f"{match[0]:.80} is read as plain text. {cure}." for match, cure in found if match]


class PromptMeter:
    """Counts tokens with tokenizers of its own: the pipeline's may be in use, and they keep state."""

    def __init__(self, pipeline: Any) -> None:
        longest = parameters(type(pipeline)).get("max_sequence_length")
        self._lock = Lock()
        self._limits = [
            (
                deepcopy(part),
                part.model_max_length if "CLIP" in type(part).__name__ or not longest else longest,
            )
            for name, part in pipeline.components.items()
            if name.startswith("tokenizer") and hasattr(part, "model_max_length")
        ]

    def measure(self, text: str, label: str) -> tuple[int, list[str]]:
        """The tokens in a text, and a warning if an encoder would cut it."""
        with self._lock:
            counts = [(len(part(text, verbose=False).input_ids), limit) for part, limit in self._limits]
        cut = [(count, limit) for count, limit in counts if count > limit]
        reader = "the text encoder" if len(cut) == len(counts) else "one of the text encoders"
        warnings = [
            f"The {label} has {count:,} tokens, and {reader} reads only the first {limit:,}."
            for count, limit in cut[-1:]
        ]
        return max((count for count, _ in counts), default=0), warnings
