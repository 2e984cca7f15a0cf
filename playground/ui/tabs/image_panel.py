"""The controls beside the pictures."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, cast

import gradio as gr

from playground import catalog
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.settings.description import controls, validate
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.ui.controls import Values, follow_defaults, from_widget, to_widget, widget
from playground.ui.model_picker import model_dropdown, offer_quantizations, picked, quantization_dropdown

if TYPE_CHECKING:
    from playground.engines.images.engine import ImageEngine
    from playground.engines.images.families import Abilities

_CONTROLS = {name: control for name, control in controls(ImageSettings).items() if name not in PICTURES}
_IN_SIGHT = ("strength", "steps", "guidance_scale", "width", "height", "n", "seed")
_SLIDER_TOPS = {"steps": 100, "guidance_scale": 15}
# Their own scheduler was made for a thousand steps, and leaves grain after a few dozen.
_UNCONDITIONAL = {"scheduler": "ddim", "steps": 25}
_BEFORE_A_MODEL = ImageSettings(strength=0.75).model_dump()


class ImagePanel:
    def __init__(self, service: Service) -> None:
        self._service = service
        defaults = _widget_values(_BEFORE_A_MODEL)
        self._widgets: dict[str, Any] = {}

        def add(name: str) -> None:
            control = _CONTROLS[name]
            self._widgets[name] = widget(
                control, from_widget(control, defaults[name]), _SLIDER_TOPS.get(name)
            )
            self._widgets[name].visible = name in ("steps", "n", "seed")  # every model honours these

        with gr.Group():
            self.model = model_dropdown(self._models(), service.image_default, service.served.any_allowed)
            for name in _IN_SIGHT:
                add(name)
            # The server's scheme holds for images too, unless it is one of llama.cpp's.
            scheme = "none" if service.options.quantization in GGUF_TYPES else service.options.quantization
            self.quantization = quantization_dropdown(scheme)
        with gr.Accordion("More settings", open=False):
            for name in _CONTROLS:
                if name not in _IN_SIGHT:
                    add(name)
        self.reset = gr.Button("Reset to the model's defaults", size="sm", elem_classes="quiet")
        # Whose defaults the widgets started from, and whether they hold a dropped file's settings.
        self._shown = gr.JSON({"model": None, "defaults": defaults}, visible=False)
        self.inputs = [self.model, self.quantization, self._shown, *self._widgets.values()]

    def engine(self, values: Values) -> ImageEngine | None:
        engine = self._service.engine(picked(values[self.model]), values[self.quantization], "image")
        return cast("ImageEngine", engine) if engine and engine.info.kind == "image" else None

    def settings(self, values: Values, pictures: Mapping[str, Any]) -> dict[str, Any]:
        current, shown = self._current(values), values[self._shown]
        if not shown.get("restored") and (
            shown["model"] is None or shown["model"] != picked(values[self.model])
        ):
            # The model is still loading, so the untouched widgets do not show its defaults yet.
            current = {name: value for name, value in current.items() if value != shown["defaults"][name]}
        settings = {name: from_widget(_CONTROLS[name], value) for name, value in current.items()}
        settings |= pictures or {"strength": None}
        validate(ImageSettings, settings)  # at once, and not after a download
        return settings

    def adapt(self, values: Values, pictures: Mapping[str, Any], loading: bool) -> dict[Any, Any]:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        engine, shown = self.engine(values), values[self._shown]
        if engine is None:
            # After a failed load, the picker goes back to the model that worked.
            failed = shown["model"] and not loading
            return {self.model: shown["model"], self.quantization: shown["quantization"]} if failed else {}
        abilities, info, caps = engine.abilities, engine.info, self._service.caps
        opening = _UNCONDITIONAL if not abilities.takes_prompt and "ddim" in abilities.schedulers else {}
        try:
            defaults = _widget_values(engine.resolve(caps.fit(engine, {**opening, **pictures})))
        except PlaygroundError:  # it wants a mask, as Generate will say
            defaults = _widget_values(_BEFORE_A_MODEL | abilities.defaults)
        current = self._current(values)
        if not shown.get("restored"):
            current = follow_defaults(current, shown["defaults"], defaults)

        updates: dict[Any, Any] = {}
        for name, component in self._widgets.items():
            honoured = name in engine.controls and (name != "strength" or bool(pictures))
            value, limits = _within_limits(name, current[name] if honoured else defaults[name], abilities)
            if name == "steps":
                value, limits = caps.top(name, value), {"maximum": caps.top(name, limits["maximum"])}
            # An unchanged value is not sent back, where it could undo what the user is typing.
            changed = {"value": value} if value != values[component] else {}
            updates[component] = gr.update(visible=honoured, **limits, **changed)
        updates[self.model] = gr.update(value=info.name, choices=self._models())
        updates[self.quantization] = offer_quantizations(self._service, engine)
        updates[self._shown] = {"model": info.name, "quantization": info.quantization, "defaults": defaults}
        return updates

    def restore(self, values: Values, saved: Mapping[str, Any]) -> tuple[dict[Any, Any], str]:
        """Take up saved settings, and say how that went. `adapt` fits them to the model."""
        settings = validate(ImageSettings, {name: saved.get(name) for name in _CONTROLS}).model_dump()
        wanted = _widget_values(settings) | {"seed": str(settings["seed"])}
        updates: dict[Any, Any] = {self._shown: values[self._shown] | {"restored": True}}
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
        choices = list(dict.fromkeys(["none", scheme]))
        return updates | {
            self.model: model,
            self.quantization: gr.update(value=scheme, choices=choices),
        }, note

    def awaits_model(self, values: Values) -> bool:
        return bool(values[self._shown].get("restored"))

    def restore_defaults(self, values: Values) -> dict[Any, Any]:
        return {component: values[self._shown]["defaults"][name] for name, component in self._widgets.items()}

    def _models(self) -> list[str]:
        listed = [model["name"] for model in self._service.models("image")]
        known = [model.name for model in catalog.KNOWN_IMAGE_MODELS if self._service.served.any_allowed]
        return list(dict.fromkeys([*listed, *known]))

    def _current(self, values: Values) -> dict[str, Any]:
        return {
            name: "" if values[w] is None and isinstance(w, gr.Textbox) else values[w]
            for name, w in self._widgets.items()
        }


def _within_limits(name: str, value: Any, abilities: Abilities) -> tuple[Any, dict[str, Any]]:
    """The nearest value that the model takes, and the widget's limits for that model."""
    if name == "scheduler":
        return value if value in abilities.schedulers else "default", {"choices": list(abilities.schedulers)}
    if name in ("width", "height") and (sides := abilities.sides):
        nearest = min(sides, key=lambda side: abs(side - value))
        return nearest, {"minimum": sides[0], "maximum": sides[-1], "step": sides.step}
    return value, {"maximum": max(_SLIDER_TOPS[name], value)} if name in _SLIDER_TOPS else {}


def _widget_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    shown = {**settings, "seed": None, "strength": settings["strength"] or _BEFORE_A_MODEL["strength"]}
    return {name: to_widget(control, shown[name]) for name, control in _CONTROLS.items()}
