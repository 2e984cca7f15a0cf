"""What the text and image panels share: widgets that follow a model's defaults until the user moves them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import gradio as gr

from playground.engines.base import Kind
from playground.serving.backend import Backend
from playground.settings.description import Control
from playground.ui.controls import PRIVATE, Updates, Values, from_widget
from playground.ui.model_picker import ModelPicker

# In the browser, since a reply from the server would wipe out what was typed while it travelled.
_CLEAR_OPENED_SEED = "(seed, opened) => [seed === opened.seed ? '' : seed, {}]"


@dataclass(frozen=True)
class PanelState:
    """The widgets' defaults. It lives in the browser, so it arrives with their values."""

    defaults: dict[str, Any]  # as the widgets hold them
    preset: str | None = None
    opening_preset: str = "exact"
    steps_rule: dict[str, Any] | None = None  # for assets/steps.js
    parked: dict[str, Any] = field(default_factory=dict)  # what the user set, and this model lacks
    restored: bool = False  # the widgets hold an opened run's settings, whose model may not be loaded yet


class Panel(ABC):
    # Other widgets count as moved when they differ from their default. These have a default that shifts
    # with other input, and may pass through the very value that the user set. So the browser notes moves.
    _watched: tuple[str, ...]

    def __init__(self, backend: Backend, kind: Kind, controls: Mapping[str, Control]) -> None:
        self._backend, self._controls = backend, controls
        self._widgets: dict[str, Any] = {}
        self.picker = ModelPicker(backend, kind)

    def is_restored(self, values: Values) -> bool:
        return self._state(values).restored

    def free_seed_after(self, begun: Callable[..., Any]) -> None:
        """An opened run's seed is for repeating it once. Left in the box, it would fix all later runs."""
        both = [self._widgets["seed"], self._opened_seed]
        begun(None, both, both, js=_CLEAR_OPENED_SEED, **PRIVATE)

    @abstractmethod
    def finish_adapting(self, then: Callable[..., Any]) -> None:
        """Wire what the browser has to do once the panel has been fitted to a model."""

    def _finish_layout(self, defaults: dict[str, Any], *more_inputs: Any) -> None:
        reset = gr.Button("Reset to the model's defaults", size="sm", elem_classes="quiet")
        self._stored = gr.JSON(asdict(PanelState(defaults)), visible=False)
        self._moved = gr.JSON({}, visible=False)  # the watched widgets that the user set, with their values
        self._opened_seed = gr.JSON({}, visible=False)
        hidden = [self._stored, self._moved, self._opened_seed]
        self.inputs = [*self.picker.parts, *more_inputs, *hidden, *self._widgets.values()]
        self.outputs = list(self.inputs)
        reset.click(self._reset, set(self.inputs), self.inputs, **PRIVATE)

    def _reset(self, values: Values) -> Updates:
        state = self._state(values)
        return self._set(values, state.defaults) | {
            self._moved: {},
            self._stored: asdict(replace(state, parked={})),
        }

    def _state(self, values: Values) -> PanelState:
        return PanelState(**values[self._stored])

    def _mark_restored(self, values: Values, settings: Mapping[str, Any], **changes: Any) -> Updates:
        return {
            self._stored: asdict(replace(self._state(values), restored=True, **changes)),
            self._moved: {name: settings[name] for name in self._watched},
            self._opened_seed: {"seed": str(settings["seed"])},
        }

    def _within_caps(self, settings: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """Saved settings as far as this server allows them, and a sentence on each that it does not."""
        allowed = {name: self._backend.caps.top(name, value) for name, value in settings.items()}
        cut = (name for name, value in settings.items() if allowed[name] != value)
        notes = (
            f"Its {name} was {settings[name]:,}, and this server allows {allowed[name]:,}." for name in cut
        )
        return allowed, " ".join(notes)

    def _current(self, values: Values) -> dict[str, Any]:
        return {
            name: "" if values[w] is None and isinstance(w, gr.Textbox) else values[w]
            for name, w in self._widgets.items()
        }

    def _chosen(self, values: Values) -> dict[str, Any]:
        """The widgets' values as settings."""
        return {
            name: from_widget(self._controls[name], value) for name, value in self._current(values).items()
        }

    def _touched(self, values: Values) -> dict[str, Any]:
        """What the user has moved or restored."""
        state = self._state(values)
        return {
            name: value
            for name, value in self._current(values).items()
            if state.restored
            or (name in values[self._moved] if name in self._watched else value != state.defaults[name])
        }

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> Updates:
        """An unchanged value is not sent back, where it could undo what the user is typing."""
        pairs = ((self._widgets[name], value) for name, value in wanted.items())
        return {w: gr.update(value=value) if value != values[w] else gr.update() for w, value in pairs}
