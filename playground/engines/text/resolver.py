"""How a text model fills in the settings that a request leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from playground.errors import PlaygroundError, needs_both_sides
from playground.sampling import registry
from playground.settings.caps import Caps, blocks
from playground.settings.description import draw_seed, validate
from playground.settings.text import (
    CONSTRAINTS,
    MAX_LENGTH,
    UNCONSTRAINED,
    USUAL_STRENGTH,
    TextSettings,
    constraint_in,
)

_USUAL = TextSettings().model_dump()
_CHOOSERS = ("rule", "rule_options", "speculate")  # they change what the other settings default to


@dataclass(frozen=True)
class TextResolver:
    """A setting comes from the request, else from its preset, else from the model's defaults."""

    controls: frozenset[str]
    defaults: Mapping[str, Any]  # without a block_length, the canvas is one block
    fast: Mapping[str, Any] = field(default_factory=dict)  # the preset
    canvas_defaults: Mapping[str, Any] = field(default_factory=dict)
    steps_per_block: int | None = None  # else one step for each token
    steps_for_whole_blocks: bool = False  # even where the canvas is shorter than a block
    always_caches: bool = False  # exactly, so that every choice of cache gives one result
    opening_preset: str = "exact"  # the one that the page starts on
    served: Mapping[str, Any] = field(default_factory=dict)  # the server's defaults; they beat a preset

    def serving(self, defaults: Mapping[str, Any]) -> "TextResolver":
        """With those of a server's defaults that the model honours."""
        if not (served := {name: value for name, value in defaults.items() if name in self.controls}):
            return self
        return replace(self, served=served, opening_preset=served.get("preset", self.opening_preset))

    def resolve(self, model: str, given: Mapping[str, Any], caps: Caps) -> TextSettings:
        honoured = {name: value for name, value in given.items() if name in self.controls}
        values = self.serving(caps.defaults).implied_by(honoured)
        if not honoured.keys() & {"rule", "speculate"}:
            honoured = {name: values[name] for name in _CHOOSERS if name in values} | honoured
        if rule := registry.find(honoured.get("rule", "off")):
            values["threshold"] = "off"  # the rule decides alone, unless the request adds a threshold
            values |= {"entropy_bound": "off"} if "entropy_bound" in self.defaults else {}
            honoured["rule_options"] = rule.with_defaults(honoured.get("rule_options", {}))
        elif honoured.get("rule_options"):
            raise PlaygroundError("rule_options needs a rule. Name one, or leave them out.", "rule_options")
        elif honoured.get("speculate"):
            values["threshold"] = 0.0  # each draft takes one pass
        values |= {"length": caps.top("length", values["length"]), "seed": values.get("seed", draw_seed())}
        values |= {"steps": caps.top("steps", values["steps"])} if "steps" in values else {}
        values |= honoured
        values.setdefault("block_length", values["length"])
        steps = self._steps(values)
        values.setdefault("steps", caps.top("steps", steps) if "steps" in self.controls else steps)
        for name in sorted(given.keys() - self.controls):
            self._check_neutral(model, name, given[name], values)
        settings = validate(TextSettings, values)
        if settings.revise is None and (settings.lock or settings.strength is not None):
            name = "lock" if settings.lock else "strength"
            raise PlaygroundError(f"{name} needs a text to start from. Give revise too.", name)
        caps.check(self.controls, dict(settings))
        return settings

    def implied_by(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The model's and the server's defaults, under the preset and the canvas that are given."""
        values = {"length": _USUAL["length"], **self.defaults}
        if given.get("preset", self.served.get("preset")) == "fast":
            values |= {name: value for name, value in self.fast.items() if name in self.controls}
        values |= {name: given.get(name, value) for name, value in self.served.items()}
        if constraint_in(given):  # as in a canvas, the text around a value keeps the model on track
            return values | dict(self.canvas_defaults) | {name: _USUAL[name] for name in UNCONSTRAINED}
        values |= {"strength": USUAL_STRENGTH} if "revise" in given else {}
        has_text = given.keys() & {"canvas", "revise"}
        return values | {**self.canvas_defaults, "lookahead": "off"} if has_text else values

    def _steps(self, values: Mapping[str, Any]) -> int:
        longest = values["block_length" if self.steps_for_whole_blocks else "length"]
        each: int = self.steps_per_block or min(values["block_length"], longest)
        return min(blocks(values) * each, 2 * MAX_LENGTH)

    def _check_neutral(self, model: str, name: str, asked: Any, values: Mapping[str, Any]) -> None:
        """A setting that is no control is accepted only where it asks for what happens anyway."""
        neutral = values.get(name, _USUAL[name])
        if name == "revise":
            raise needs_both_sides(model)
        if name == "canvas" and asked:
            message = f"{model} cannot fill in a canvas. Give a prompt, or choose a masked model."
            raise PlaygroundError(message, name)
        if name in CONSTRAINTS and constraint_in({name: asked}):
            message = f"{model} cannot be constrained by {name}. Choose another model."
            raise PlaygroundError(message, name)
        if name in ("canvas", *CONSTRAINTS) or (name == "cache" and self.always_caches):
            return
        # Such steps follow the length, so those that were reported for the default length pass too.
        if asked != neutral and not (name == "steps" and asked == self._steps({**_USUAL, **self.defaults})):
            message = f"{model} cannot honour {name}. Leave it out, or set it to {neutral!r}."
            raise PlaygroundError(message, name)
