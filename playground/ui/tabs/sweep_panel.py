"""The controls beside a sweep."""

from pathlib import Path
from typing import Any

import gradio as gr

from playground.engines.base import SETTINGS, Kind
from playground.errors import PlaygroundError
from playground.lab.sweep.axes import sweepable
from playground.serving.service import Service
from playground.settings.assignments import read_assignments
from playground.settings.description import controls
from playground.settings.loading import LoadOptions
from playground.ui.controls import PRIVATE, Values
from playground.ui.model_picker import AUTOMATIC, model_dropdown, picked

_NOTHING = "nothing"
_KINDS: dict[str, Kind] = {"Texts": "text", "Pictures": "image"}
_RANGES = "A list, or a range: 1..4, 0..1+0.25, 2..32x2."
# Values to start from. A setting with choices starts from all of them.
_SUGGESTED = {
    "steps": "4..32x2",
    "block_length": "4..32x2",
    "length": "16..64x2",
    "temperature": "0..1+0.5",
    "seed": "1..4",
    "threshold": "0.5, 0.7, 0.9, off",
    "entropy_bound": "off, 0.5, 1, 2",
    "early_stop": "true, false",
    "guidance_scale": "1, 4, 8",
    "strength": "0.25..1+0.25",
    "scheduler": "ddim, euler, dpm++",
    "quantization": "none, int8, int4",
}


class SweepPanel:
    def __init__(self, service: Service, tab: gr.Tab) -> None:
        self._service = service
        with gr.Group():
            self._kind = gr.Radio(list(_KINDS), value="Texts", label="Results", elem_classes="segmented")
            self._model = model_dropdown(self._models("text"), service.default, service.access.any_allowed)
            self._axes = [
                self._axis("Vary", "Values", "steps"),
                self._axis("And vary", "Its values", _NOTHING),
            ]
            self._fixed = gr.Textbox(
                label="Fixed settings",
                info="One a line. The rest are the model's defaults.",
                placeholder="seed = 1",
                lines=2,
            )
        with gr.Group() as self._text_only:
            self.expected = gr.Textbox(
                label="Expected answer", info="Else the exact run is the measure.", max_lines=1
            )
            self._fill = gr.Checkbox(label="The prompts have [MASK] holes to fill")
        self.file = gr.File(label="Prompt file", height=130, elem_classes="sweep-prompts")
        self._picture = gr.File(label="Picture to start from", height=130, visible=False)
        self.inputs = [
            self._kind,
            self._model,
            self._fixed,
            self.expected,
            self._fill,
            self.file,
            self._picture,
        ]
        self.inputs += [part for axis in self._axes for part in axis]

        self._kind.input(self._adapt, self._kind, [self._text_only, *self.inputs], **PRIVATE)
        tab.select(self._list_models, self._kind, self._model, **PRIVATE)
        names = [name for name, _ in self._axes]
        for name, values in self._axes:
            name.input(self._suggest, [self._kind, name], values, **PRIVATE)
            name.change(_show_model, names, self._model, **PRIVATE)

    def arguments(self, values: Values) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """What to vary, the fixed settings, and the other arguments of a sweep."""
        kind, file = _KINDS[values[self._kind]], values[self.file]
        axes = [
            (values[name], values[listed] or "") for name, listed in self._axes if values[name] != _NOTHING
        ]
        vary = dict(axes)
        if len(vary) < len(axes):
            raise PlaygroundError(f"{axes[0][0]} is varied twice. Choose another second setting.", "vary")
        settings: dict[str, Any] = {} if "model" in vary else {"model": picked(values[self._model])}
        settings |= read_assignments((values[self._fixed] or "").splitlines())
        more = {"kind": kind, "prompts": file and Path(file)}
        if kind == "text":
            more |= {"fill": values[self._fill] or None, "expected": None if file else values[self.expected]}
        elif values[self._picture]:
            settings["image"] = Path(values[self._picture])
        return vary, settings, more

    def _axis(self, label: str, values_label: str, name: str) -> tuple[gr.Dropdown, gr.Textbox]:
        info = "The setting that runs down." if name == _NOTHING else "The setting that runs across."
        choices = [_NOTHING] * (name == _NOTHING) + self._names("text")
        return (
            gr.Dropdown(choices, value=name, label=label, info=info, interactive=True),
            gr.Textbox(label=values_label, interactive=True, **self._suggestion("text", name)),
        )

    def _names(self, kind: Kind) -> list[str]:
        return [name for name in sweepable(kind) if name != "quantization" or not self._service.access.fixed]

    def _models(self, kind: Kind) -> list[str]:
        return [model["name"] for model in self._service.models(kind)]

    def _suggestion(self, kind: Kind, name: str) -> dict[str, Any]:
        """The value and help of the box for a setting's values."""
        control = (controls(LoadOptions) | controls(SETTINGS[kind])).get(name)
        if control is None:
            models = ", ".join(self._models(kind)[:1])
            return {"value": models, "info": "Hub ids or folders, with commas.", "visible": name != _NOTHING}
        how = _RANGES if control.kind in ("integer", "number") else "A list, with commas."
        value = _SUGGESTED.get(name, ", ".join(control.choices))
        return {"value": value, "info": f"{control.help} {how}", "visible": True}

    def _suggest(self, results: str, name: str) -> Any:
        return gr.update(**self._suggestion(_KINDS[results], name))

    def _list_models(self, results: str) -> Any:
        return gr.update(choices=self._models(_KINDS[results]))

    def _adapt(self, results: str) -> dict[Any, Any]:
        kind = _KINDS[results]
        default, names = self._service.default_for(kind).chosen, self._names(kind)
        (first, first_values), (second, second_values) = self._axes
        return {
            self._model: gr.update(choices=self._models(kind), value=default.name if default else AUTOMATIC),
            first: gr.update(choices=names, value="steps"),
            first_values: self._suggest(results, "steps"),
            second: gr.update(choices=[_NOTHING, *names], value=_NOTHING),
            second_values: self._suggest(results, _NOTHING),
            self._text_only: gr.update(visible=kind == "text"),
            self._picture: gr.update(visible=kind == "image"),
        }


def _show_model(*varied: str) -> Any:
    return gr.update(visible="model" not in varied)
