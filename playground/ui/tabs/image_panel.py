"""The controls beside the pictures."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import gradio as gr

from playground import catalog
from playground.engines.images.resolver import ImageResolver
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.settings.description import controls, validate
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.ui.controls import Values, from_widget, to_widget, widget
from playground.ui.model_picker import (
    model_dropdown,
    name_quantization,
    picked,
    quantization_dropdown,
)
from playground.ui.panel import Panel, PanelState, Updates

_CONTROLS = {name: control for name, control in controls(ImageSettings).items() if name not in PICTURES}
_IN_SIGHT = ("strength", "steps", "guidance_scale", "width", "height", "n", "seed")
_SLIDER_TOPS = {"steps": 100, "guidance_scale": 15}
_BEFORE_A_MODEL = ImageSettings(strength=0.75).model_dump()


class ImagePanel(Panel):
    kind = "image"

    def __init__(self, service: Service) -> None:
        super().__init__(service, _CONTROLS)
        defaults = _widget_values(_BEFORE_A_MODEL)

        def add(name: str) -> None:
            control = _CONTROLS[name]
            self._widgets[name] = widget(
                control, from_widget(control, defaults[name]), _SLIDER_TOPS.get(name)
            )
            self._widgets[name].visible = name in ("steps", "n", "seed")  # every model honours these

        with gr.Group():
            self.model = model_dropdown(self._models(), service.image_default, service.access.any_allowed)
            for name in _IN_SIGHT:
                add(name)
            # The server's scheme holds for images too, unless it is one of llama.cpp's.
            scheme = "none" if service.options.quantization in GGUF_TYPES else service.options.quantization
            self.quantization = quantization_dropdown(scheme)
        with gr.Accordion("More settings", open=False):
            for name in _CONTROLS:
                if name not in _IN_SIGHT:
                    add(name)
        self._finish_layout(defaults)

    def resolver(self, values: Values) -> ImageResolver | None:
        """What the chosen model can do, if it is loaded."""
        model = self.description(values)
        return model.resolver if model and isinstance(model.resolver, ImageResolver) else None

    def settings(self, values: Values, pictures: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._chosen(values), **(pictures or {"strength": None})}

    def adapt(self, values: Values, pictures: Mapping[str, Any], loading: bool) -> Updates:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        model, resolver, caps = self.description(values), self.resolver(values), self._service.caps
        if model is None or resolver is None:
            return self._without_model(values, loading)
        opening = {}
        if not resolver.takes_prompt and "ddim" in resolver.schedulers:
            # Its own scheduler was made for a thousand steps, and leaves grain after a few dozen.
            opening = {"scheduler": "ddim", "steps": caps.top("steps", 25)}
        try:
            defaults = _widget_values(model.resolve({**opening, **pictures}, caps))
        except PlaygroundError:  # it wants a mask, as Generate will say
            defaults = _widget_values(_BEFORE_A_MODEL | resolver.defaults)

        updates: Updates = {}
        for name, current in self._following(values, defaults).items():
            honoured = name in model.controls and (name != "strength" or bool(pictures))
            value, limits = _within_limits(name, current if honoured else defaults[name], resolver)
            if name == "steps":
                value, limits = caps.top(name, value), {"maximum": caps.top(name, limits["maximum"])}
            updates |= self._set(values, {name: value})
            updates[self._widgets[name]] |= {"visible": honoured, **limits}
        return updates | self._showing(model, PanelState(defaults))

    def restore(self, values: Values, saved: Mapping[str, Any]) -> tuple[Updates, str]:
        """Take up saved settings, and say how that went. `adapt` fits them to the model."""
        settings = validate(ImageSettings, {name: saved.get(name) for name in _CONTROLS}).model_dump()
        wanted = _widget_values(settings) | {"seed": str(settings["seed"])}
        updates = self._restored(values)
        for name, component in self._widgets.items():
            limits: dict[str, Any] = {}
            if isinstance(component, gr.Slider):
                limits = {"minimum": _CONTROLS[name].low, "maximum": max(component.maximum, wanted[name])}
            updates[component] = gr.update(value=wanted[name], **limits)
        updates[self._widgets["scheduler"]]["choices"] = list(_CONTROLS["scheduler"].choices)
        note = "Restored the picture's settings."
        note += " It began from another picture, which it does not hold." if saved.get("strength") else ""
        # A file from elsewhere must not start the download of any model that it likes.
        made_by = saved.get("model")
        names = [*filter(None, [picked(values[self.model])]), *self._models()]
        model = next((name for name in names if made_by in (name, PurePath(name).name)), None)
        if model is None:
            return updates, f"{note} It was made by {made_by!r:.100}; type that under Model to use it."
        scheme = validate(LoadOptions, {"quantization": saved.get("quantization")}).quantization
        return updates | {self.model: model, self.quantization: name_quantization(scheme)}, note

    def _models(self) -> list[str]:
        known = [model.name for model in catalog.KNOWN_IMAGE_MODELS if self._service.access.any_allowed]
        return list(dict.fromkeys([*super()._models(), *known]))


def _within_limits(name: str, value: Any, resolver: ImageResolver) -> tuple[Any, dict[str, Any]]:
    """The nearest value that the model takes, and the widget's limits for that model."""
    if name == "scheduler":
        return value if value in resolver.schedulers else "default", {"choices": list(resolver.schedulers)}
    if name in ("width", "height") and (sides := resolver.sides):
        nearest = min(sides, key=lambda side: abs(side - value))
        return nearest, {"minimum": sides[0], "maximum": sides[-1], "step": sides.step}
    return value, {"maximum": max(_SLIDER_TOPS[name], value)} if name in _SLIDER_TOPS else {}


def _widget_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    shown = {**settings, "seed": None, "strength": settings["strength"] or _BEFORE_A_MODEL["strength"]}
    return {name: to_widget(control, shown[name]) for name, control in _CONTROLS.items()}
