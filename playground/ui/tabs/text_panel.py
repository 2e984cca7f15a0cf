"""The controls beside the text canvas."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.description import ModelDescription
from playground.engines.text.resolver import TextResolver
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.settings.description import controls, validate
from playground.settings.loading import Edition
from playground.settings.text import CONSTRAINTS, REVISING, TextSettings
from playground.traces.feed import given_text
from playground.traces.trace import Trace
from playground.ui.controls import PRIVATE, Updates, Values, from_widget, tell, to_widget, widget
from playground.ui.panel import Panel, PanelState

_CONTROLS = {
    name: control
    for name, control in controls(TextSettings).items()
    if name not in ("canvas", "preset", *REVISING)
}
_IN_SIGHT = ("steps", "block_length", "length", "temperature")
# The browser gives Steps and Block length their ranges, as those follow Length.
_SLIDER_TOPS = {"length": 1024, "top_k": 200, "cfg_scale": 5, "repetition_penalty": 2}
_SHIFTING = ("rule", "speculate", *CONSTRAINTS)  # as the preset does, these change the defaults of others
# A canvas's length is not known until it is sent, so the steps shown are those for a canvas this long.
_LONG_CANVAS = 256
_NOT_FOR_A_CANVAS = ("length", "thinking", *CONSTRAINTS)
# In the browser, since only it knows whether a slider was moved again while the server's reply travelled.
_FORGET_MOVES = """(steps, block_length, moved, released) => {
  const kept = ([name]) => released[name] !== { steps, block_length }[name];
  return [Object.fromEntries(Object.entries(moved).filter(kept)), {}];
}"""


class TextPanel(Panel):
    _watched = ("steps", "block_length")

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, "text", _CONTROLS)
        caps = backend.caps
        self._tops = {name: caps.top(name, top) for name, top in _SLIDER_TOPS.items()}
        defaults = _widget_values({name: caps.top(name, value) for name, value in TextSettings()})

        def add(name: str) -> None:
            control = _CONTROLS[name]
            top = self._tops.get(name) or caps.top(name, control.high)
            self._widgets[name] = widget(control, from_widget(control, defaults[name]), top)

        with gr.Group():
            self.picker.model.render()
            self.preset = widget(controls(TextSettings)["preset"], TextSettings().preset)
            for name in _IN_SIGHT:
                add(name)
            self.picker.quantization.render()
        with gr.Accordion("More settings", open=False):
            self.instruction = gr.Textbox(
                label="Instruction", info="A system message, or a hint for the blanks."
            )
            for name in _CONTROLS:
                if name not in (*_IN_SIGHT, *CONSTRAINTS):
                    add(name)
            self.picker.render_adapters()
        with gr.Accordion("Answer format", open=False) as self._format:
            for name in CONSTRAINTS:
                add(name)
        self._finish_layout(defaults, self.preset, self.instruction)
        self._released = gr.JSON({}, visible=False)  # sliders that follow Length again, with their values
        self.outputs += [self._format, self._released]
        self._tie_steps_to_length()

    @property
    def shifts(self) -> list[Callable[..., Any]]:
        """The events that change the defaults of other controls."""
        widgets = (self._widgets[name] for name in _SHIFTING)
        return [self.preset.input, *(w.blur if isinstance(w, gr.Textbox) else w.input for w in widgets)]

    def settings(self, values: Values, canvas: str | None) -> dict[str, Any]:
        filling = {} if canvas is None else {"canvas": canvas, **dict.fromkeys(_NOT_FOR_A_CANVAS)}
        return self._chosen(values) | {"preset": values[self.preset], **filling}

    def adapt(self, values: Values, model: ModelDescription, filling: bool) -> Updates:
        """Show the model's defaults where the user has changed nothing, and hide what it does not honour."""
        state, preset = self._state(values), values[self.preset]
        assert isinstance(model.resolver, TextResolver)
        opening_preset = model.resolver.opening_preset
        preset_picked = state.preset not in (None, preset)
        # Until the user picks a preset, it follows the model like any other control.
        follows = self.picker.accepted_model(values) != model.info.name and preset == state.opening_preset
        if follows or "preset" not in model.controls:
            preset = opening_preset
        own = self._touched(values) if state.restored else self._touched(values) | state.parked
        touched = {name: value for name, value in own.items() if name in model.controls}
        parked = {} if state.restored else {name: own[name] for name in own.keys() - touched.keys()}
        mode = {"preset": preset}
        if filling:
            mode |= {"canvas": "", "length": self._backend.caps.top("length", _LONG_CANVAS)}
        shifting = [
            name for name in _SHIFTING if name in touched and not (filling and name in _NOT_FOR_A_CANVAS)
        ]
        chosen = {name: from_widget(_CONTROLS[name], touched[name]) for name in shifting}
        defaults = self._defaults(model, mode, chosen)
        if filling:
            defaults["length"] = state.defaults["length"]
        if preset_picked:
            before = self._defaults(model, mode | {"preset": state.preset}, chosen)
            touched = {n: v for n, v in touched.items() if n == "length" or defaults[n] == before[n]}
        shape = {name: touched.get(name) for name in ("length", "block_length")}
        following = self._defaults(model, mode, chosen | shape)
        if state.restored:
            # If an opened run had the steps that its length gives anyway, Steps goes on following Length.
            unmoved = self._defaults(model, mode, chosen | {"length": shape["length"]})
            unmoved["steps"] = following["steps"]
            touched = {n: v for n, v in touched.items() if n not in self._watched or v != unmoved[n]}

        released = {name: following[name] for name in self._watched if name not in touched}
        updates = self._set(values, defaults | released | touched) | {self._released: released}
        for name, component in self._widgets.items():
            updates[component]["visible"] = name in model.controls and not (
                filling and name in _NOT_FOR_A_CANVAS
            )
        updates[self._format] = gr.update(visible=not filling and "regex" in model.controls)
        updates[self._widgets["rule"]]["choices"] = ["off", *model.rules]
        updates[self.preset] = gr.update(value=preset, visible="preset" in model.controls)
        rule = self._steps_rule(model.resolver, mode)
        shown = PanelState(
            defaults, preset=preset, opening_preset=opening_preset, steps_rule=rule, parked=parked
        )
        return updates | {self._stored: asdict(shown)}

    def finish_adapting(self, then: Callable[..., Any]) -> None:
        sliders, record = [self._widgets[name] for name in self._watched], [self._moved, self._released]
        then(None, [*sliders, *record], record, js=_FORGET_MOVES, **PRIVATE)
        self._fit_steps(then)

    def apply(self, values: Values, settings: Mapping[str, Any]) -> Updates:
        """Steps that follow Length go on following it."""
        allowed, _ = self._within_caps(settings)
        moves = [name for name in self._watched if name in allowed and name != "steps"]
        moved = values[self._moved] | {name: allowed[name] for name in moves}
        return self._set(values, _as_widgets(allowed)) | {self._moved: moved}

    def restore(self, values: Values, trace: Trace, instruction: str) -> Updates:
        """Take up a trace's model and settings."""
        settings, cut = self._within_caps(validate(TextSettings, trace.settings).model_dump())
        if cut:
            tell(gr.Warning, cut)
        preset = settings["preset"]
        # A canvas's length is that of its text, and would be a surprise in the next chat.
        names = [name for name in _CONTROLS if not (given_text(trace) and name in _NOT_FOR_A_CANVAS)]
        return {
            **self._set(values, _as_widgets({name: settings[name] for name in names})),
            **self.picker.name(trace.model, trace.made_with.get("quantization"), Edition.of(trace.made_with)),
            **self._mark_restored(values, settings, preset=preset),
            self.preset: preset,
            self.instruction: instruction,
        }

    def _defaults(
        self, model: ModelDescription, mode: Mapping[str, Any], chosen: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The defaults that follow from `chosen`. A shifting control keeps its own, so it counts as moved."""
        own = _widget_values(model.resolve(mode, self._backend.caps))
        with suppress(PlaygroundError):  # Generate will say what is wrong with them
            others = _widget_values(model.resolve({**chosen, **mode}, self._backend.caps))
            return others | {name: own[name] for name in chosen if name in _SHIFTING}
        return own

    def _steps_rule(self, resolver: TextResolver, mode: Mapping[str, Any]) -> dict[str, Any]:
        fixed = resolver.implied_by(mode)
        return {
            "filling": "canvas" in mode,
            "follow": [name for name in self._watched if name not in fixed],
            "perBlock": resolver.steps_per_block,
            "wholeBlocks": resolver.steps_for_whole_blocks,
            "mostSteps": self._backend.caps.top("steps", _CONTROLS["steps"].high),
            "help": _CONTROLS["steps"].help,
        }

    def _tie_steps_to_length(self) -> None:
        """In the browser, so that it is done before the next key or click."""
        steps, block, length = (self._widgets[name] for name in ("steps", "block_length", "length"))
        self._fit_steps(steps.input, moves="steps")
        self._fit_steps(block.input, moves="block_length")
        # A slider fires `change` before `input`. Following on its own `change` would undo the user's move.
        self._fit_steps(steps.change)
        self._fit_steps(block.change, follow=["steps"])
        self._fit_steps(length.change, follow=self._watched)

    def _fit_steps(self, listen: Callable[..., Any], **how: Any) -> None:
        steps, block, length = (self._widgets[name] for name in ("steps", "block_length", "length"))
        parts = [steps, block, self._moved, length, self._stored]
        script = f"(...values) => {{ {asset('steps.js')} return fitSteps({json.dumps(how)}, ...values); }}"
        listen(None, parts, parts[:3], js=script, **PRIVATE)

    def _set(self, values: Values, wanted: Mapping[str, Any]) -> Updates:
        updates = super()._set(values, wanted)
        for name, top in self._tops.items():
            if (wanted.get(name) or 0) > top:
                updates[self._widgets[name]]["maximum"] = wanted[name]
        return updates


def _as_widgets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: to_widget(_CONTROLS[name], value) for name, value in settings.items()}


def _widget_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    return _as_widgets({name: None if name == "seed" else settings[name] for name in _CONTROLS})
