"""The controls beside a sweep."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import gradio as gr

from playground.engines.base import SETTINGS, Kind
from playground.errors import PlaygroundError
from playground.lab.grading import SCORERS
from playground.lab.sweep.axes import sweepable
from playground.sampling import registry
from playground.serving.backend import Backend
from playground.settings.assignments import read_assignments
from playground.settings.description import controls
from playground.settings.loading import LoadOptions
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values
from playground.ui.model_menu import default_choice, model_dropdown, model_names, picked

_NOTHING, _VARIANTS = "nothing", "named variants"
_VARIANTS_TO_START_FROM: dict[Kind, str] = {
    "text": "baseline:\nfast: preset=fast",
    "image": "baseline:\nquick: scheduler=ddim, steps=10",
}
_KINDS: dict[str, Kind] = {"Texts": "text", "Pictures": "image"}
_RANGES = "A list, or a range: 1..4, 0..1+0.25, 2..32x2."
# Values to start from. A setting with choices starts from all of them.
_DOUBLED = {"steps": (4, 32), "block_length": (4, 32), "length": (16, 64)}
_SUGGESTED = {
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
    def __init__(self, backend: Backend, tab: gr.Tab, prompt: gr.Textbox) -> None:
        self._backend, self._prompt = backend, prompt
        with gr.Group():
            self._kind = gr.Radio(list(_KINDS), value="Texts", label="Results", elem_classes="segmented")
            self.model_menu = self._model = model_dropdown(backend, "text")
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
                label="Expected answer",
                info="If empty, runs are scored by their agreement with the exact run.",
                max_lines=1,
            )
            self._fill = gr.Checkbox(
                label="The prompts have [MASK] holes to fill",
                info="Unticked, holes are filled if most prompts have them.",
            )
        self.file = gr.File(label="Prompt file", height=130, elem_classes="sweep-prompts")
        with gr.Accordion("Reading and scoring a file", open=False):
            self._reading = {
                "limit": gr.Number(
                    None, label="Limit", info="Only this many prompts, from the first on.", precision=0
                ),
                "columns": gr.Textbox(
                    label="Columns",
                    info="Where they have other names.",
                    placeholder="prompt=Puzzle, expected=Solution",
                ),
                "template": gr.Textbox(
                    label="Template", info="A text around each prompt.", placeholder="Q: {prompt}", lines=2
                ),
                "shots": gr.Number(
                    None, label="Worked examples", info="This many rows go before each prompt.", precision=0
                ),
                "scorer": gr.Dropdown(
                    list(SCORERS), value="auto", label="Scorer", info="How an answer is checked."
                ),
                "encoding": gr.Textbox(
                    label="Encoding", info="If empty, it is detected.", placeholder="cp1252", max_lines=1
                ),
            }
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
        self.inputs += [*self._reading.values(), *(part for axis in self._axes for part in axis)]
        self.drafted = [part for part in self.inputs if not isinstance(part, gr.File)]
        self.outputs = [self._text_only, *self.inputs]

        self._kind.input(
            self._adapt, [self._kind, prompt], [prompt, self._text_only, *self.inputs], **PRIVATE
        )
        tab.select(self._fitted, self._kind, [self._text_only, *self.inputs], **PRIVATE)
        gr.on(
            [tab.select, self._model.input],
            self._example,
            [self._kind, self._model, prompt],
            [prompt],
            **PRIVATE,
        )
        names = [name for name, _ in self._axes]
        for name, values in self._axes:
            name.input(self._suggest, [self._kind, name], values, **PRIVATE)
            name.change(_show_model, names, self._model, **PRIVATE)
            gr.on([name.change, tab.select], _show_values, name, values, **PRIVATE)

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
        more = {"variants": vary.pop(_VARIANTS, None), "kind": kind, "prompts": file and Path(file)}
        more |= {name: values[part] for name, part in self._reading.items() if values[part]}
        if kind == "text":
            more |= {"fill": values[self._fill] or None, "expected": None if file else values[self.expected]}
        elif values[self._picture]:
            settings["image"] = Path(values[self._picture])
        return vary, settings, more

    def showing(self, state: dict[str, Any], typed: dict[str, Any]) -> Updates:
        """The form of a kept sweep. What was not kept of it is read from the results."""
        results, first = (
            next(name for name, kind in _KINDS.items() if kind == state["kind"]),
            state["prompts"][0],
        )
        form: Updates = dict.fromkeys((self._fixed, self.expected, *self._reading.values()))
        form |= {self._kind: results, self._fixed: f"seed={state['seed']}", self._reading["scorer"]: "auto"}
        form[self._model] = next((cell["model"] for cell in state["cells"] if cell.get("model")), None)
        for (name, values), axis in zip_longest(self._axes, state["axes"][:2]):
            form |= {
                name: axis["name"] if axis else _NOTHING,
                values: axis and ", ".join(axis["labels"]),
            }
        form |= {part: typed[part.label] for part in self.drafted if part.label in typed}
        form |= (
            {self._prompt: first["text"], self.file: None}
            if len(state["prompts"]) == 1
            else {self._prompt: ""}
        )
        updates = self._fitted(results)
        return updates | {
            part: updates.get(part, gr.update()) | {"value": value} for part, value in form.items()
        }

    def _axis(self, label: str, values_label: str, name: str) -> tuple[gr.Dropdown, gr.Textbox]:
        info = (
            "Another. Seeds are pooled as repeats."
            if name == _NOTHING
            else "A setting, or named variants to test."
        )
        choices = [_NOTHING, *self._names("text")]
        return (
            gr.Dropdown(choices, value=name, label=label, info=info, interactive=True),
            gr.Textbox(label=values_label, interactive=True, **self._suggestion("text", name)),
        )

    def _names(self, kind: Kind) -> list[str]:
        names = [
            name for name in sweepable(kind) if name != "quantization" or not self._backend.registry.fixed
        ]
        return [_VARIANTS, *names]

    def _suggestion(self, kind: Kind, name: str) -> dict[str, Any]:
        """The value and help of the box for a setting's values."""
        if name == _VARIANTS:
            info = "One a line: a name, a colon and its settings."
            return {"value": _VARIANTS_TO_START_FROM[kind], "info": info, "visible": True, "lines": 3}
        return self._values_of(kind, name) | {"lines": 1}

    def _values_of(self, kind: Kind, name: str) -> dict[str, Any]:
        control = (controls(LoadOptions) | controls(SETTINGS[kind])).get(name)
        if control is None:
            models = ", ".join(model_names(self._backend, kind)[:1])
            return {"value": models, "info": "Hub ids or folders, with commas.", "visible": name != _NOTHING}
        how = _RANGES if control.kind in ("integer", "number") else "A list, with commas."
        choices = ["off", *registry.registered()] if name == "rule" else control.choices
        value = self._doublings(name) if name in _DOUBLED else _SUGGESTED.get(name, ", ".join(choices))
        return {"value": value, "info": f"{control.help} {how}", "visible": True}

    def _doublings(self, name: str) -> str:
        first, last = _DOUBLED[name]
        top = self._backend.caps.top(name, last)
        return f"{max(first * top // last, 1)}..{top}x2"

    def _suggest(self, results: str, name: str) -> Any:
        return gr.update(**self._suggestion(_KINDS[results], name))

    def _fitted(self, results: str) -> Updates:
        kind = _KINDS[results]
        choices = [_NOTHING, *self._names(kind)]
        return {
            self._model: gr.update(choices=model_names(self._backend, kind)),
            **{name: gr.update(choices=choices) for name, _ in self._axes},
            self._text_only: gr.update(visible=kind == "text"),
            self._picture: gr.update(visible=kind == "image"),
        }

    def _adapt(self, results: str, prompt: str) -> Updates:
        kind, updates = _KINDS[results], self._fitted(results)
        updates[self._model]["value"] = model = default_choice(self._backend, kind)
        for (name, values), first in zip(self._axes, ("steps", _NOTHING), strict=True):
            updates[name]["value"], updates[values] = first, self._suggest(results, first)
        return updates | self._example(results, model, prompt)

    def _example(self, results: str, model: str | None, prompt: str) -> Updates:
        text = examples.PUZZLE if examples.names_a_solver(self._backend, model) else examples.TEXT
        return examples.replacing(
            self._prompt, prompt, text if _KINDS[results] == "text" else examples.PICTURE
        )


def _show_values(name: str) -> Any:
    return gr.update(visible=name != _NOTHING)


def _show_model(*varied: str) -> Any:
    return gr.update(visible="model" not in varied)
