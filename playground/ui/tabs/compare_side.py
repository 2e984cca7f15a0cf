"""One side of a comparison: a model, a box for any setting, and controls for the commonest."""

import json
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.base import Kind
from playground.sampling import registry
from playground.serving.backend import Backend
from playground.settings.description import controls
from playground.settings.images import ImageSettings
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.settings.text import TextSettings
from playground.ui.controls import PRIVATE, Updates
from playground.ui.model_menu import AUTOMATIC, model_names
from playground.ui.visitors import caller

_UNSET = "default"
_CONTROLS = controls(ImageSettings) | controls(TextSettings) | controls(LoadOptions)
_FOR_TEXT = ("preset", "order", "rule", "block_length", "length", "temperature")
_FOR_IMAGES = ("scheduler", "guidance_scale", "width", "height")
_NAMES = ("preset", "scheduler", "steps", *_FOR_TEXT[3:], *_FOR_IMAGES[1:], *_FOR_TEXT[1:3], "quantization")


class Side:
    def __init__(self, backend: Backend, tab: gr.Tab, name: str, settings: str) -> None:
        self._backend = backend
        with gr.Column(min_width=300, elem_classes="compare-side"), gr.Group():
            with gr.Row():
                self.model = gr.Dropdown(
                    [AUTOMATIC, *model_names(backend, "text")],
                    value=AUTOMATIC,
                    label=f"{name} model",
                    allow_custom_value=True,
                    interactive=True,
                )
                self.settings = gr.Textbox(
                    settings, label=f"{name} settings", placeholder="Any setting, as in top_k=5", max_lines=4
                )
            self.prompt = gr.Textbox(
                label=f"{name} prompt", placeholder="The one for both, unless you type another", visible=False
            )
            with gr.Row():
                self._widgets = {setting: self._widget(setting) for setting in _NAMES}
        self.parts = [self.model, self.settings, self.prompt, *self._widgets.values()]
        self._wire(tab)

    def switched(self, kind: Kind, filling: bool) -> Updates:
        """Only the controls that mean something for this kind of run."""
        hidden = _FOR_TEXT if kind == "image" else (*_FOR_IMAGES, *["length"] * filling)
        updates: Updates = {
            w: gr.update(visible=self._shows(name, hidden)) for name, w in self._widgets.items()
        }
        updates[self._widgets["quantization"]]["choices"] = self._choices("quantization")
        updates[self.prompt] = gr.update(visible=kind == "image")
        return updates | {self.model: gr.update(choices=[AUTOMATIC, *model_names(self._backend, kind)])}

    def _widget(self, name: str) -> Any:
        control = _CONTROLS[name]
        common: dict[str, Any] = {"label": control.label, "min_width": 136, "interactive": True}
        common["visible"] = self._shows(name, _FOR_IMAGES)
        if control.kind in ("integer", "number"):
            return gr.Number(None, placeholder=_UNSET, step=1 if control.kind == "integer" else 0.1, **common)
        return gr.Dropdown(self._choices(name), value=_UNSET, allow_custom_value=True, **common)

    def _choices(self, name: str) -> list[str]:
        choices = list(registry.registered()) if name == "rule" else _CONTROLS[name].choices
        may_convert = self._backend.registry.allows_any(caller())
        return [_UNSET, *(choice for choice in choices if may_convert or choice not in GGUF_TYPES)]

    def _shows(self, name: str, hidden: tuple[str, ...]) -> bool:
        return name not in hidden and not (name == "quantization" and self._backend.registry.fixed)

    def _wire(self, tab: gr.Tab) -> None:
        """In the browser, so that the box is up to date before the next click."""

        def script(call: str) -> str:
            return f"(...values) => {{ {asset('compare.js')} return {call}; }}"

        names = json.dumps({name: isinstance(widget, gr.Number) for name, widget in self._widgets.items()})
        widgets, box = list(self._widgets.values()), self.settings
        gr.on(
            [box.change, tab.select],
            None,
            [box, *widgets],
            widgets,
            js=script(f"readControls({names}, ...values)"),
            **PRIVATE,
        )
        for name, widget in self._widgets.items():
            widget.input(None, [box, widget], box, js=script(f"writeControl('{name}', ...values)"), **PRIVATE)
