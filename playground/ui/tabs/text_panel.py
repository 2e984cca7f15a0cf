"""The controls beside the text canvas."""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from playground.engines.text.resolver import TextResolver
from playground.frames import Trace
from playground.serving.service import Service
from playground.settings.description import controls, validate
from playground.settings.text import TextSettings
from playground.ui.controls import Values, from_widget, to_widget, widget
from playground.ui.model_picker import (
    model_dropdown,
    name_quantization,
    quantization_dropdown,
)
from playground.ui.panel import Panel, PanelState, Updates

_CONTROLS = {
    name: control for name, control in controls(TextSettings).items() if name not in ("canvas", "preset")
}
_IN_SIGHT = ("steps", "block_length", "length", "temperature")
_SLIDER_TOPS = {"steps": 1024, "block_length": 256, "length": 1024, "top_k": 200, "cfg_scale": 5}
# A canvas's length is not known until it is sent. The steps shown give one a token up to this length.
_LONG_CANVAS = 256


class TextPanel(Panel):
    kind = "text"

    def __init__(self, service: Service) -> None:
        super().__init__(service, _CONTROLS)
        caps = service.caps
        self._tops = {name: caps.top(name, top) for name, top in _SLIDER_TOPS.items()}
        defaults = _widget_values({name: caps.top(name, value) for name, value in TextSettings()})

        def add(name: str) -> None:
            self._widgets[name] = widget(
                _CONTROLS[name], from_widget(_CONTROLS[name], defaults[name]), self._tops.get(name)
            )

        with gr.Group():
            self.model = model_dropdown(self._models(), service.default, service.access.any_allowed)
            self.preset = widget(controls(TextSettings)["preset"], TextSettings().preset)
            for name in _IN_SIGHT:
                add(name)
            self.quantization = quantization_dropdown(service.options.quantization)
        with gr.Accordion("More settings", open=False):
            self.instruction = gr.Textbox(
                label="Instruction", info="A system message, or a hint for the blanks."
            )
            for name in _CONTROLS:
                if name not in _IN_SIGHT:
                    add(name)
        self._finish_layout(defaults, self.preset, self.instruction)

    def settings(self, values: Values, canvas: str | None) -> dict[str, Any]:
        preset = None if values[self.preset] == "exact" else values[self.preset]
        filling = {} if canvas is None else {"canvas": canvas, "length": None}
        return self._chosen(values) | {"preset": preset, **filling}

    def adapt(self, values: Values, filling: bool, loading: bool) -> Updates:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        model, state, preset = self.description(values), self._state(values), values[self.preset]
        if model is None:
            return self._without_model(values, loading)
        assert isinstance(model.resolver, TextResolver)
        caps, opening_preset = self._service.caps, model.resolver.opening_preset
        preset_picked = state.preset not in (None, preset)
        # Until the user picks a preset, it follows the model like any other control.
        follows = state.model != model.info.name and preset == state.opening_preset
        if follows or "preset" not in model.controls:
            preset = opening_preset
        mode = {"canvas": "", "length": caps.top("length", _LONG_CANVAS)} if filling else {}
        defaults = _widget_values(model.resolve({"preset": preset, **mode}, caps))
        if filling:
            defaults["length"] = state.defaults["length"]
        current = self._following(values, defaults)
        if preset_picked:
            current |= {name: value for name, value in defaults.items() if value != state.defaults[name]}

        updates = self._set(
            values, {n: v if n in model.controls else defaults[n] for n, v in current.items()}
        )
        for name, component in self._widgets.items():
            updates[component]["visible"] = name in model.controls and not (filling and name == "length")
        updates[self.preset] = gr.update(value=preset, visible="preset" in model.controls)
        return updates | self._showing(
            model, PanelState(defaults, preset=preset, opening_preset=opening_preset)
        )

    def apply(self, values: Values, settings: Mapping[str, Any]) -> Updates:
        return self._set(
            values, {name: to_widget(_CONTROLS[name], value) for name, value in settings.items()}
        )

    def restore(self, values: Values, trace: Trace, instruction: str) -> Updates:
        """Take up a trace's model and settings. The model is named, and not loaded."""
        settings = validate(TextSettings, trace.settings).model_dump()
        updates = self.apply(values, {name: settings[name] for name in _CONTROLS})
        return updates | {
            self.model: trace.model,
            self.preset: settings["preset"],
            self.quantization: name_quantization(str(trace.made_with.get("quantization") or "none")),
            self.instruction: instruction,
            **self._restored(values, model=trace.model, preset=settings["preset"]),
        }

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> Updates:
        updates = super()._set(values, wanted)
        for name, top in self._tops.items():
            if (wanted.get(name) or 0) > top:
                updates[self._widgets[name]]["maximum"] = wanted[name]
        return updates


def _widget_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: to_widget(control, None if name == "seed" else settings[name])
        for name, control in _CONTROLS.items()
    }
