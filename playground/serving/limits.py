"""The most work that one run may ask of a server."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from playground.engines.base import Engine, Request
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

    def fit(self, engine: Engine[Any], settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings, with each cap that the model's default would exceed."""
        fitted = dict(settings)
        for name, cap in (("length", self.length), ("steps", self.steps)):  # steps follow the length
            if cap and name in engine.controls and fitted.get(name) is None:
                set_by_canvas = name == "length" and fitted.get("canvas") is not None
                if not set_by_canvas and engine.resolve(fitted)[name] > cap:
                    fitted[name] = cap
        return fitted

    def admit(self, engine: Engine[Any], request: Request) -> Request:
        """Forks and inspections take their settings from a trace, so they can only be checked."""
        if type(request) is not Request or self == Caps():
            return request
        if request.settings.get("canvas") is None or "canvas" not in engine.controls:
            return replace(request, settings=self.fit(engine, request.settings))
        # A canvas's length is known once it has been read.
        run = engine.begin(request)
        engine.release(run)
        return replace(
            request, settings=self.fit(engine, {**request.settings, "length": run.trace.settings.length})
        )

    def check(self, engine: Engine[Any], settings: Mapping[str, Any]) -> None:
        """`settings` are a run's, with nothing left out."""
        for name, cap in (("length", self.length), ("steps", self.steps)):
            if cap and name in engine.controls and settings[name] > cap:
                message = f"{name} must be at most {cap:,} on this server; got {settings[name]:,}."
                raise PlaygroundError(message, name)
        if self.steps and editing_passes(settings) > self.steps:
            most = self.steps // blocks(settings)
            message = f"edit_steps must be at most {most} on this server, with {blocks(settings)} blocks."
            raise PlaygroundError(message, "edit_steps")


def blocks(settings: Mapping[str, Any]) -> int:
    return ceil(int(settings["length"]) / int(settings["block_length"]))


def editing_passes(settings: Mapping[str, Any]) -> int:
    """The most passes that editing adds to the steps."""
    edits = settings.get("edit_threshold", "off") != "off"
    return blocks(settings) * int(settings["edit_steps"]) if edits else 0
