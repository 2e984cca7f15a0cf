"""Fill in the middle: a prompt, a hole, and the text after it."""

from dataclasses import dataclass
from typing import Any

from playground.api.text.bodies import TextOrIds
from playground.errors import PlaygroundError
from playground.settings.holes import has_holes

_USUAL_CEILING = 16  # OpenAI's default for max_tokens
_LONGEST_CHOICE = 256  # each length that is tried adds a sequence of that length to the run
_USUAL_CHOICE, _WIDEST_CHOICE = 8, 16  # how many lengths are open to an editor, which waits for each reply
_MARKERS = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
)


@dataclass(frozen=True)
class Infill:
    prompt: TextOrIds
    suffix: str | None = None  # without one, the prompt is only continued
    fewest: int | None = None  # the hole's least length, where the request or its route sets one

    @classmethod
    def from_markers(cls, prompt: TextOrIds, fewest: int | None) -> "Infill":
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
        if (fewest := self.fewest) is None:
            return str(settings.get("length", f"1..{min(ceiling or _USUAL_CEILING, _LONGEST_CHOICE)}"))
        most = settings.get("length", min(ceiling or fewest + _USUAL_CHOICE - 1, fewest + _WIDEST_CHOICE - 1))
        if fewest > most:
            raise PlaygroundError(
                f"min_tokens must be at most the length, {most}; got {fewest}.", "min_tokens"
            )
        return f"{fewest}..{most}"
