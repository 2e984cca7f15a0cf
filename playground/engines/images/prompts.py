"""Checks a prompt, and counts its tokens."""

import re
from collections.abc import Sequence
from copy import deepcopy
from threading import Lock
from typing import Any

from playground.engines.images.encoding import MOST_CHUNKS, chunks_of, reads_in_chunks
from playground.engines.images.families import parameters
from playground.engines.images.legs import Leg
from playground.engines.images.prompt_marks import MAX_WEIGHT, WeightedText, weighted
from playground.errors import PlaygroundError

_MAX_PROMPT_CHARACTERS = 32_000
# Other programs' marks in a prompt, and what to do here in their place.
_FOREIGN_SYNTAX = {
    re.compile(
        r"<(lora|lyco|hypernet):[^<>]*>", re.IGNORECASE
    ): "Name a LoRA as the model's adapter, and take this out",
    re.compile(r"\([^()]*:\s*-?\d*\.\d+\s*\)|\(\([^()]+\)\)"): (
        f"Write a weight as (words:1.4), of at most {MAX_WEIGHT}"
    ),
    re.compile(r"\[[^][:]*[^][:\d]:([^][:]*[^][:\d]:)?\s*\d+\s*\]"): (
        "Give the time of a change as a share of the steps, as in [before:after:0.5]"
    ),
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
        self._lock, self._reads_in_chunks = Lock(), reads_in_chunks(pipeline)
        self._limits = [
            (
                deepcopy(part),
                part.model_max_length if "CLIP" in type(part).__name__ or not longest else longest,
            )
            for name, part in pipeline.components.items()
            if name.startswith("tokenizer") and hasattr(part, "model_max_length")
        ]

    def measure(self, legs: Sequence[Leg]) -> tuple[int, list[str]]:
        """The most tokens in the prompt, and warnings of what an encoder would cut or not understand."""
        counts, warnings = [], []
        for leg in legs:
            texts = {"prompt": leg.prompt, "negative prompt": leg.negative_prompt}
            for label, text in (texts | {"variation prompt": leg.variation_prompt}).items():
                words = weighted(text)
                count, cut = self._measure(words, label)
                counts += [count] if label == "prompt" else []
                warnings += cut + foreign_syntax(words.text)
        return max(counts), list(dict.fromkeys(warnings))

    def _measure(self, text: WeightedText, label: str) -> tuple[int, list[str]]:
        counts = []
        with self._lock:
            for part, limit in self._limits:
                count = len(part(text.text, verbose=False).input_ids)
                if self._reads_in_chunks:
                    limit = 2 + sum(len(chunk.ids) for chunk in chunks_of(part, text)[:MOST_CHUNKS])
                counts.append((count, limit))
        cut = [(count, limit) for count, limit in counts if count > limit]
        reader = "the text encoder" if len(cut) == len(counts) else "one of the text encoders"
        warnings = [
            f"The {label} has {count:,} tokens, and {reader} reads only the first {limit:,}."
            for count, limit in cut[-1:]
        ]
        return max((count for count, _ in counts), default=0), warnings
