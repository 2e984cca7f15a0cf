"""The controls beside the text canvas."""

from collections.abc import Mapping
from typing import Any

import gradio as gr

from playground.engines.base import Engine
from playground.frames import Trace
from playground.serving.service import Service
from playground.settings.description import controls, validate
from playground.settings.text import TextSettings
from playground.ui.controls import Values, follow_defaults, from_widget, to_widget, widget
from playground.ui.model_picker import model_dropdown, offer_quantizations, picked, quantization_dropdown

_CONTROLS = {
    name: control for name, control in controls(TextSettings).items() if name not in ("canvas", "preset")
}
_IN_SIGHT = ("steps", "block_length", "length", "temperature")
_SLIDER_TOPS = {"steps": 1024, "block_length": 256, "length": 1024, "top_k": 200, "cfg_scale": 5}
# A canvas's length is not known until it is sent. The steps shown give one a token up to this length.
_LONG_CANVAS = 256


class TextPanel:
    def __init__(self, service: Service) -> None:
        self._service = service
        caps = service.caps
        self._tops = {name: caps.top(name, top) for name, top in _SLIDER_TOPS.items()}
        defaults = _widget_values({name: caps.top(name, value) for name, value in TextSettings()})
        self._widgets: dict[str, Any] = {}

        def add(name: str) -> None:
            self._widgets[name] = widget(
                _CONTROLS[name], from_widget(_CONTROLS[name], defaults[name]), self._tops.get(name)
            )

        with gr.Group():
            self.model = model_dropdown(
                [model["name"] for model in service.models()], service.default, service.served.any_allowed
            )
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
        self.reset = gr.Button("Reset to the model's defaults", size="sm", elem_classes="quiet")
        # Whose defaults the widgets started from. It lives in the browser, so it always matches their values.
        self._shown = gr.JSON(
            {"model": None, "preset": None, "opening_preset": "exact", "defaults": defaults}, visible=False
        )
        self.inputs = [self.model, self.preset, self.quantization, self.instruction, self._shown]
        self.inputs += self._widgets.values()

    def engine(self, values: Values) -> Engine[Any] | None:
        return self._service.engine(picked(values[self.model]), values[self.quantization])

    def settings(self, values: Values, canvas: str | None) -> dict[str, Any]:
        current, shown = self._current(values), values[self._shown]
        if shown["model"] is None or shown["model"] != picked(values[self.model]):
            # The model is still loading, so the untouched widgets do not show its defaults yet.
            current = {name: value for name, value in current.items() if value != shown["defaults"][name]}
        settings = {name: from_widget(_CONTROLS[name], value) for name, value in current.items()}
        settings["preset"] = None if values[self.preset] == "exact" else values[self.preset]
        if canvas is not None:
            settings |= {"canvas": canvas, "length": None}
        validate(TextSettings, settings)  # at once, and not after a download
        return settings

    def adapt(self, values: Values, filling: bool, loading: bool) -> dict[Any, Any]:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        engine, shown, preset = self.engine(values), values[self._shown], values[self.preset]
        if engine is None:
            # After a failed load, the picker goes back to the model that worked.
            failed = shown["model"] and not loading and not shown.get("restored")
            return {self.model: shown["model"], self.quantization: shown["quantization"]} if failed else {}
        info, preset_picked = engine.info, shown["preset"] not in (None, preset)
        # Until the user picks a preset, it follows the model like any other control.
        follows = shown["model"] != info.name and preset == shown["opening_preset"]
        if follows or "preset" not in engine.controls:
            preset = engine.opening_preset
        mode = {"canvas": "", "length": _LONG_CANVAS} if filling and "canvas" in engine.controls else {}
        defaults = _widget_values(engine.resolve(self._service.caps.fit(engine, {"preset": preset, **mode})))
        if filling:
            defaults["length"] = shown["defaults"]["length"]
        current = self._current(values)
        if not shown.get("restored"):
            current = follow_defaults(current, shown["defaults"], defaults)
        if preset_picked:
            current |= {name: value for name, value in defaults.items() if value != shown["defaults"][name]}

        updates = self._set(
            values, {n: v if n in engine.controls else defaults[n] for n, v in current.items()}
        )
        for name, component in self._widgets.items():
            updates[component]["visible"] = name in engine.controls and not (filling and name == "length")
        return updates | {
            self.preset: gr.update(value=preset, visible="preset" in engine.controls),
            self.quantization: offer_quantizations(self._service, engine),
            self.model: gr.update(
                value=info.name, choices=[model["name"] for model in self._service.models()]
            ),
            self._shown: {
                "model": info.name,
                "quantization": info.quantization,
                "preset": preset,
                "opening_preset": engine.opening_preset,
                "defaults": defaults,
            },
        }

    def restore_defaults(self, values: Values) -> dict[Any, Any]:
        return self._set(values, values[self._shown]["defaults"])

    def apply(self, values: Values, settings: Mapping[str, Any]) -> dict[Any, Any]:
        return self._set(
            values, {name: to_widget(_CONTROLS[name], value) for name, value in settings.items()}
        )

    def restore(self, values: Values, trace: Trace, instruction: str) -> dict[Any, Any]:
        """Take up a trace's model and settings. The model is named, and not loaded."""
        settings = validate(TextSettings, trace.settings).model_dump()
        scheme = str(trace.made_with.get("quantization") or "none")
        shown = {"model": trace.model, "quantization": scheme, "preset": settings["preset"], "restored": True}
        return self.apply(values, {name: settings[name] for name in _CONTROLS}) | {
            self.model: trace.model,
            self.preset: settings["preset"],
            self.quantization: gr.update(value=scheme, choices=list(dict.fromkeys(["none", scheme]))),
            self.instruction: instruction,
            self._shown: values[self._shown] | shown,
        }

    def awaits_model(self, values: Values) -> bool:
        return bool(values[self._shown].get("restored"))

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> dict[Any, Any]:
        updates: dict[Any, Any] = {}
        for name, value in wanted.items():
            component = self._widgets[name]
            # An unchanged value is not sent back, where it could undo what the user is typing.
            updates[component] = gr.update(value=value) if value != values[component] else gr.update()
            if name in self._tops and (value or 0) > self._tops[name]:
                updates[component]["maximum"] = value
        return updates

    def _current(self, values: Values) -> dict[str, Any]:
        return {
            name: "" if values[w] is None and isinstance(w, gr.Textbox) else values[w]
            for name, w in self._widgets.items()
        }


def _widget_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: to_widget(control, None if name == "seed" else settings[name])
        for name, control in _CONTROLS.items()
    }
