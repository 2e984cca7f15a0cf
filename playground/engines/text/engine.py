"""What all text engines check before a run."""

from collections.abc import Mapping
from typing import Any

from playground.engines.base import Engine, RunT
from playground.errors import PlaygroundError
from playground.settings.description import validate
from playground.settings.text import TextSettings


class TextEngine(Engine[RunT]):
    def neutral(self, name: str) -> Any:
        """The one value at which a setting outside `controls` is accepted."""
        return TextSettings.model_fields[name].default

    def given(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that the caller set, checked against their ranges and what this engine honours."""
        given = validate(TextSettings, settings).model_dump(exclude_unset=True)
        for name in sorted(given.keys() - self.controls):
            if given[name] != (neutral := self.neutral(name)):
                message = f"{self.info.name} cannot honour {name}. Leave it out, or set it to {neutral!r}."
                raise PlaygroundError(message, name)
        return given

    def check_context(self, prompt_tokens: int, length: int, beyond: int = 0) -> None:
        """`beyond` counts the positions that the model sees after the canvas."""
        room = self.info.context - prompt_tokens - beyond
        if length > room:
            parts = f"The prompt ({prompt_tokens:,} tokens) and length ({length:,})"
            parts += f", with {beyond:,} positions after them," if beyond else ""
            cure = f"Use a length of at most {room:,}, shorten" if room > 0 else "Shorten"
            cure += " the prompt or start a new chat"
            message = f"{parts} exceed the model's context of {self.info.context:,} tokens. {cure}."
            raise PlaygroundError(message, "length")


def nothing_to_generate_from() -> PlaygroundError:
    message = "There is nothing to generate from. Give a prompt, or a canvas with [MASK] holes."
    return PlaygroundError(message, "prompt")
