"""The controls beside the pictures."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import gradio as gr

from playground.engines.description import ModelDescription
from playground.engines.images.resolver import ImageResolver
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.settings.description import checked, controls
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.loading import Edition
from playground.traces.trace import Trace
from playground.ui.controls import PRIVATE, Updates, Values, from_widget, tell, to_widget, widget
from playground.ui.model_menu import picked
from playground.ui.panel import Panel, PanelState
from playground.ui.tabs.image_origins import find_maker

_CONTROLS = {
    name: control for name, control in controls(ImageSettings).items() if name not in (*PICTURES, "until")
}
_IN_SIGHT = ("strength", "steps", "guidance_scale", "width", "height", "n", "seed")
_SLIDER_TOPS = {"steps": 100, "guidance_scale": 15}
_BEFORE_A_MODEL = ImageSettings(strength=0.75).model_dump()
_UNVARIED = {
    name: value for name, value in _BEFORE_A_MODEL.items() if name.startswith(("variation", "morph"))
}
# Moving the width or the height marks both as set by the user.
_NOTE_SIZE = "(width, height) => ({ width, height })"
_SHOW_CROP = "(width, height) => { document.body.style.setProperty('--wanted-shape', width / height); }"


class ImagePanel(Panel):
    _watched = ("width", "height")

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, "image", _CONTROLS)
        caps = backend.caps
        defaults = _widget_values({name: caps.top(name, value) for name, value in _BEFORE_A_MODEL.items()})

        def add(name: str) -> None:
            control = _CONTROLS[name]
            self._widgets[name] = widget(
                control,
                from_widget(control, defaults[name]),
                caps.top(name, _SLIDER_TOPS.get(name, control.high)),
            )
            self._widgets[name].visible = name in ("steps", "n", "seed")  # every model honours these

        with gr.Group():
            self.picker.model.render()
            for name in _IN_SIGHT:
                add(name)
            self.picker.quantization.render()
        with gr.Accordion("More settings", open=False):
            for name in _CONTROLS:
                if name not in _IN_SIGHT:
                    add(name)
            self.picker.render_adapters()
        self._finish_layout(defaults)
        sides = [self._widgets[name] for name in self._watched]
        gr.on([side.input for side in sides], None, sides, self._moved, js=_NOTE_SIZE, **PRIVATE)
        gr.on([side.change for side in sides], None, sides, js=_SHOW_CROP, **PRIVATE)

    def resolver(self, values: Values) -> ImageResolver | None:
        """What the chosen model can do, if it is loaded."""
        model = self.picker.description(values)
        return model.resolver if model and isinstance(model.resolver, ImageResolver) else None

    def settings(self, values: Values, pictures: Mapping[str, Any]) -> dict[str, Any]:
        chosen, opened = self._chosen(values), values[self._opened_seed] or {}
        return {
            **chosen,
            # An opened fork is repeated along with its seed.
            "until": opened.get("until") if chosen["seed"] == opened.get("seed") else None,
            **pictures,
            **({} if self.crops(values, pictures) else {"strength": None}),
        }

    def finish_adapting(self, then: Callable[..., Any]) -> None:
        then(None, [self._widgets[name] for name in self._watched], js=_SHOW_CROP, **PRIVATE)

    def crops(self, values: Values, pictures: Mapping[str, Any]) -> bool:
        """Whether the run starts from the picture, cut to its size. Some models only look at it."""
        resolver = self.resolver(values)
        return bool(pictures) and (resolver is None or resolver.crops(pictures))

    def adapt(self, values: Values, model: ModelDescription, pictures: Mapping[str, Any]) -> Updates:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        resolver, caps = model.resolver, self._backend.caps
        assert isinstance(resolver, ImageResolver)
        opening = {}
        if not resolver.takes_prompt and "ddim" in resolver.schedulers:
            # Its own scheduler was made for a thousand steps, and leaves grain after a few dozen.
            opening = {"scheduler": "ddim", "steps": caps.top("steps", 25)}
        try:
            defaults = _widget_values(model.resolve({**opening, **pictures}, caps))
        except PlaygroundError:  # it wants a mask, as Generate will say
            defaults = _widget_values(_BEFORE_A_MODEL | resolver.defaults)

        updates: Updates = {}
        for name, current in (defaults | self._touched(values)).items():
            honoured = name in model.controls and (name != "strength" or self.crops(values, pictures))
            # Strength is hidden until there is a picture, and keeps its value meanwhile.
            value, limits = _within_limits(
                name, current if name in model.controls else defaults[name], resolver
            )
            if name == "steps":
                value, limits = caps.top(name, value), {"maximum": caps.top(name, limits["maximum"])}
            updates |= self._set(values, {name: value})
            updates[self._widgets[name]] |= {"visible": honoured, **limits}
        return updates | {self._stored: asdict(PanelState(defaults))}

    def restore(self, values: Values, saved: Mapping[str, Any]) -> tuple[Updates, list[str]]:
        """Take up a file's settings and its model, with a sentence on each that is left out."""
        updates, notes = self._take_settings(values, saved)
        choice, more = find_maker(self._backend, saved, picked(values[self.picker.model]))
        if choice and choice.name:
            updates |= self.picker.name(choice.name, choice.quantization, choice.edition)
        return updates, notes + more

    def not_taken(self, saved: Mapping[str, Any], values: Values, model: ModelDescription) -> list[str]:
        """The saved settings that the model does not take. `values` are those of the fitted panel."""
        given = checked(ImageSettings, {name: saved.get(name) for name in _CONTROLS if name != "strength"})
        shown = checked(ImageSettings, self._chosen(values))
        unguided = "guidance_scale" not in model.controls and given.get("guidance_scale") in (0, 1)
        return [
            f"{_CONTROLS[name].label}: {value!s:.60}"
            for name, value in given.items()
            if shown.get(name) != self._backend.caps.top(name, value)
            and not (unguided and name == "guidance_scale")
        ]

    def restore_trace(self, values: Values, trace: Trace, is_own: bool) -> Updates:
        made_with = trace.made_with
        if is_own:
            updates, notes = self._take_settings(values, trace.settings)
            updates |= self.picker.name(trace.model, made_with.get("quantization"), Edition.of(made_with))
        else:
            weights = {name: made_with.get(name) for name in ("quantization", "adapter", "fingerprint")}
            updates, notes = self.restore(values, trace.settings | {"model": trace.model} | weights)
        updates[self._widgets["strength"]]["visible"] = trace.settings.get("strength") is not None
        if notes:
            tell(gr.Warning, " ".join(notes))
        return updates

    def _take_settings(self, values: Values, saved: Mapping[str, Any]) -> tuple[Updates, list[str]]:
        """The widgets' limits are lifted, until `adapt` fits the values to the model."""
        given = checked(ImageSettings, {name: saved.get(name) for name in _CONTROLS})
        settings, cut = self._within_caps(self._current(values) | _UNVARIED | given)
        wanted = _widget_values(settings) | {"seed": str(settings["seed"])}
        updates = self._mark_restored(values, settings)
        updates[self._opened_seed] |= checked(ImageSettings, {"until": saved.get("until")})
        for name, component in self._widgets.items():
            limits: dict[str, Any] = {}
            if isinstance(component, gr.Slider):
                limits = {"minimum": _CONTROLS[name].low, "maximum": max(component.maximum, wanted[name])}
            updates[component] = gr.update(value=wanted[name], **limits)
        updates[self._widgets["scheduler"]]["choices"] = list(_CONTROLS["scheduler"].choices)
        return updates, [cut] if cut else []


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
