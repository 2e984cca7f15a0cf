"""The most work that one run may ask of a server."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

from playground.errors import PlaygroundError


@dataclass(frozen=True)
class Caps:
    """A model's own default is lowered to its cap. What a caller asks for above one is refused."""

    length: int | None = None
    steps: int | None = None

    def top(self, name: str, usual: Any) -> Any:
        """A setting's usual value or limit, or its cap if that is lower."""
        cap = {"length": self.length, "steps": self.steps}.get(name)
        return usual if cap is None else min(usual, cap)

    def check(self, controls: Collection[str], settings: Mapping[str, Any]) -> None:
        """`settings` are a run's, with nothing left out."""
        for name, cap in (("length", self.length), ("steps", self.steps)):
            if cap and name in controls and settings[name] > cap:
                message = f"{name} must be at most {cap:,} on this server; got {settings[name]:,}."
                raise PlaygroundError(message, name)
        if self.steps and editing_passes(settings) > self.steps:
            most = self.steps // blocks(settings)
            message = f"edit_steps must be at most {most} on this server, with {blocks(settings)} blocks."
            raise PlaygroundError(message, "edit_steps")


NO_CAPS = Caps()


def blocks(settings: Mapping[str, Any]) -> int:
    return ceil(int(settings["length"]) / int(settings["block_length"]))


def editing_passes(settings: Mapping[str, Any]) -> int:
    """The most passes that editing adds to the steps."""
    edits = settings.get("edit_threshold", "off") != "off"
    return blocks(settings) * int(settings["edit_steps"]) if edits else 0
