"""What the text and image panels share: a model, its widgets, and whose defaults those show."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import gradio as gr

from playground.engines.base import Kind, Request
from playground.engines.description import ModelDescription
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.settings.description import Control
from playground.ui.controls import Values, from_widget
from playground.ui.model_picker import model_help, offer_quantizations, picked, show_loading
from playground.ui.session import Latest

Updates = dict[Any, Any]  # an event's outputs, by component


@dataclass(frozen=True)
class PanelState:
    """Whose defaults the widgets started from. It lives in the browser, so it always matches their values."""

    defaults: dict[str, Any]  # as the widgets hold them
    model: str | None = None
    quantization: str | None = None
    preset: str | None = None
    opening_preset: str = "exact"
    restored: bool = False  # the widgets hold a dropped file's settings, whose model may not be loaded yet


class Panel:
    kind: Kind
    model: gr.Dropdown
    quantization: gr.Dropdown

    def __init__(self, service: Service, controls: Mapping[str, Control]) -> None:
        self._service, self._controls = service, controls
        self._widgets: dict[str, Any] = {}

    def description(self, values: Values) -> ModelDescription | None:
        """Of the chosen model, if it is loaded."""
        model = self._service.describe(picked(values[self.model]), values[self.quantization], self.kind)
        return model if model and model.info.kind == self.kind else None

    def load(self, values: Values, latest: Latest) -> AsyncIterator[dict[str, Any]]:
        return show_loading(
            self._service, self.kind, latest, picked(values[self.model]), values[self.quantization]
        )

    def submit(self, values: Values, request: Request) -> Job:
        return self._service.submit(request, picked(values[self.model]), values[self.quantization])

    def awaits_model(self, values: Values) -> bool:
        return self._state(values).restored

    def restore_defaults(self, values: Values) -> Updates:
        return self._set(values, self._state(values).defaults)

    def _finish_layout(self, defaults: dict[str, Any], *more_inputs: Any) -> None:
        self.reset = gr.Button("Reset to the model's defaults", size="sm", elem_classes="quiet")
        self._stored = gr.JSON(asdict(PanelState(defaults)), visible=False)
        self.inputs = [self.model, self.quantization, *more_inputs, self._stored, *self._widgets.values()]

    def _state(self, values: Values) -> PanelState:
        return PanelState(**values[self._stored])

    def _restored(self, values: Values, **changes: Any) -> Updates:
        return {self._stored: asdict(replace(self._state(values), restored=True, **changes))}

    def _current(self, values: Values) -> dict[str, Any]:
        return {
            name: "" if values[w] is None and isinstance(w, gr.Textbox) else values[w]
            for name, w in self._widgets.items()
        }

    def _chosen(self, values: Values) -> dict[str, Any]:
        """The widgets' values as settings."""
        current, state = self._current(values), self._state(values)
        if not state.restored and (state.model is None or state.model != picked(values[self.model])):
            # The model is still loading, so the untouched widgets do not show its defaults yet.
            current = {name: value for name, value in current.items() if value != state.defaults[name]}
        return {name: from_widget(self._controls[name], value) for name, value in current.items()}

    def _following(self, values: Values, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """What the user has moved or restored stays; the rest takes the new defaults."""
        current, state = self._current(values), self._state(values)
        untouched = (name for name, value in current.items() if value == state.defaults[name])
        return current if state.restored else current | {name: defaults[name] for name in untouched}

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> Updates:
        """An unchanged value is not sent back, where it could undo what the user is typing."""
        pairs = ((self._widgets[name], value) for name, value in wanted.items())
        return {w: gr.update(value=value) if value != values[w] else gr.update() for w, value in pairs}

    def _without_model(self, values: Values, loading: bool) -> Updates:
        """After a failed load, the picker goes back to the model that worked."""
        state = self._state(values)
        failed = state.model and not loading and not state.restored
        return {self.model: state.model, self.quantization: state.quantization} if failed else {}

    def _showing(self, model: ModelDescription, state: PanelState) -> Updates:
        info, hint = model.info, model_help(self._service.access.any_allowed)
        return {
            self.model: gr.update(value=info.name, choices=self._models(), info=hint),
            self.quantization: offer_quantizations(self._service, model),
            self._stored: asdict(replace(state, model=info.name, quantization=info.quantization)),
        }

    def _models(self) -> list[str]:
        return [model["name"] for model in self._service.models(self.kind)]
