"""What the engines without a mask token share: how their settings are filled in."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from playground.engines.base import RunT
from playground.engines.text.engine import TextEngine
from playground.errors import PlaygroundError
from playground.settings.description import draw_seed, validate
from playground.settings.text import MAX_LENGTH, TextSettings

NO_TOKEN = -1  # the id of a cell that holds no token, where other families have their mask's
_MAX_STEPS = 2 * MAX_LENGTH


class MasklessEngine(TextEngine[RunT]):
    defaults: Mapping[str, Any]  # with length and block_length among them
    steps_per_block: int

    def neutral(self, name: str) -> Any:
        if name == "steps":
            return self._steps(self.defaults)
        return self.defaults.get(name, super().neutral(name))

    def resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        if settings.get("canvas"):
            message = f"{self.info.name} cannot fill in a canvas. Give a prompt, or choose a masked model."
            raise PlaygroundError(message, "canvas")
        values = {**self.defaults, **self.given({**settings, "steps": None, "canvas": None})}
        values["steps"] = self._steps(values)
        if settings.get("steps") not in (None, values["steps"]):
            steps = self.given({"steps": settings["steps"]})
            # Where steps is no control, it follows the length.
            values |= steps if "steps" in self.controls else {}
        values.setdefault("seed", draw_seed())
        return validate(TextSettings, values).model_dump()

    def _steps(self, values: Mapping[str, Any]) -> int:
        return min(
            ceil(int(values["length"]) / int(values["block_length"])) * self.steps_per_block, _MAX_STEPS
        )


def needs_a_prompt() -> PlaygroundError:
    return PlaygroundError("There is nothing to generate from. Give a prompt.", "prompt")
