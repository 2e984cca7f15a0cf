"""Fill in the middle: a prompt, a hole, and the text after it."""

from dataclasses import dataclass
from typing import Any

from playground.api.text.bodies import Prompt
from playground.engines.text.ceiling import WHOLE_VIEW
from playground.errors import PlaygroundError
from playground.settings.holes import has_holes

_FIXED_LENGTH = 16  # OpenAI's default for max_tokens
_USUAL_CHOICE, _WIDEST_CHOICE = 8, 16  # how many lengths are tried; each adds a sequence to the pass
_MARKERS = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
)


@dataclass(frozen=True)
class Infill:
    prompt: Prompt
    suffix: str | None = None  # without one, the prompt is only continued
    fewest: int | None = None  # the hole's least length, if the model is to choose it

    @classmethod
    def from_markers(cls, prompt: Prompt, fewest: int | None) -> "Infill":
        """Text before the first marker is context, such as other files."""
        for opening, between, closing in _MARKERS:
            if isinstance(prompt, str) and prompt.rstrip().endswith(closing):
                context, opened, rest = prompt.rstrip().removesuffix(closing).partition(opening)
                prefix, divided, suffix = rest.partition(between)
                if opened and divided:
                    return cls(context + prefix, suffix, fewest or 1)
        return cls(prompt)

    def apply(self, settings: dict[str, Any], ceiling: int | None) -> dict[str, Any]:
        if self.suffix is None:
            return settings
        if "canvas" in settings or has_holes(self.suffix):
            message = "suffix makes one hole, so it cannot hold [MASK] or go with canvas. Send canvas alone."
            raise PlaygroundError(message, "suffix")
        return settings | {"length": None, "canvas": f"[MASK*{self._masks(settings, ceiling)}]{self.suffix}"}

    def _masks(self, settings: dict[str, Any], ceiling: int | None) -> str:
        if self.fewest is None and ("length" in settings or (ceiling or 0) <= WHOLE_VIEW):
            return str(settings.get("length", ceiling or _FIXED_LENGTH))
        fewest = self.fewest or 1
        most = settings.get("length", min(ceiling or fewest + _USUAL_CHOICE - 1, fewest + _WIDEST_CHOICE - 1))
        if fewest > most:
            raise PlaygroundError(
                f"min_tokens must be at most the length, {most}; got {fewest}.", "min_tokens"
            )
        return f"{fewest}..{most}"
