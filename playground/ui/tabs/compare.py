"""Two runs of one prompt, side by side on one timeline."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

import gradio as gr

from playground import catalog
from playground.engines.base import Kind, Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.lab.comparison import Comparison, sides
from playground.serving.service import Service
from playground.settings.assignments import read_assignments
from playground.traces.feed import Feed
from playground.ui.controls import PRIVATE, Values
from playground.ui.model_picker import AUTOMATIC, picked
from playground.ui.player import follow, player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.session import Latest

_KINDS: dict[str, Kind] = {"Text models": "text", "Image models": "image"}
# The model and the settings of each side.
_PAIRINGS = {
    "Exact against fast": (AUTOMATIC, "preset=exact", AUTOMATIC, "preset=fast"),
    "32 steps against 8": (AUTOMATIC, "length=32, steps=32", AUTOMATIC, "length=32, steps=8"),
    "Full precision against int8": (AUTOMATIC, "quantization=none", AUTOMATIC, "quantization=int8"),
    "Diffusion against autoregressive": (
        AUTOMATIC,
        "length=32, preset=fast",
        catalog.BASELINE.name,
        "length=32",
    ),
}
_IMAGE_PAIRING = (AUTOMATIC, "steps=20", AUTOMATIC, "steps=5")


@dataclass
class _Side:
    model: gr.Dropdown
    settings: gr.Textbox


class CompareTab:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._run = gr.State(Latest())
        self._kind = gr.Radio(
            list(_KINDS), value="Text models", label="Kind", container=False, elem_classes="segmented"
        )
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box("Prompt for both", value="Scientists have discovered that")
            go, stop = start_and_stop("Compare")
        with gr.Row(elem_classes="examples") as self._pairings:
            titles = [title for title, pairing in _PAIRINGS.items() if _is_allowed(service, pairing)]
            pairings = [gr.Button(title, size="sm", scale=0, min_width=0) for title in titles]
        with gr.Row():
            self._sides = [self._side("Left", "preset=exact"), self._side("Right", "preset=fast")]
        with gr.Column(elem_classes="under-forms"):
            self._players = {kind: player(kind) for kind in _KINDS.values()}
        self._players["image"].visible = "hidden"

        fields = [field for side in self._sides for field in (side.model, side.settings)]
        inputs, shown = {self._run, self._kind, self._prompt, *fields}, list(self._players.values())
        gr.on([go.click, self._prompt.submit], self._compare, inputs, shown, **PRIVATE)
        for button in pairings:
            button.click(_PAIRINGS.get, button, fields, **PRIVATE).then(
                self._compare, inputs, shown, **PRIVATE
            )
        self._kind.input(self._switch, [self._run, self._kind], [self._pairings, *fields, *shown], **PRIVATE)
        stop.click(Latest.cancel, self._run, **PRIVATE)

    def _side(self, name: str, settings: str) -> _Side:
        with gr.Column(min_width=300), gr.Row():
            return _Side(
                gr.Dropdown(
                    self._models("text"),
                    value=AUTOMATIC,
                    label=f"{name} model",
                    info="A hub id or a folder.",
                    allow_custom_value=True,
                    interactive=True,
                ),
                gr.Textbox(
                    settings, label=f"{name} settings", info="Any setting, as in steps=16, quantization=int8."
                ),
            )

    def _models(self, kind: Kind) -> list[str]:
        return [AUTOMATIC, *(model["name"] for model in self._service.models(kind))]

    def _switch(self, run: Latest, label: str) -> dict[Any, Any]:
        run.cancel()
        kind = _KINDS[label]
        pairing = _IMAGE_PAIRING if kind == "image" else next(iter(_PAIRINGS.values()))
        updates: dict[Any, Any] = {self._pairings: gr.update(visible=kind == "text")}
        for side, settings in zip(self._sides, pairing[1::2], strict=True):
            updates |= {
                side.model: gr.update(choices=self._models(kind), value=AUTOMATIC),
                side.settings: settings,
            }
        return updates | {
            shown: gr.update(visible=own == kind or "hidden") for own, shown in self._players.items()
        }

    async def _compare(self, values: Values) -> AsyncIterator[dict[Any, str]]:
        kind, feed = _KINDS[values[self._kind]], Feed()
        traces: list[Trace] = []
        shown, models = self._players[kind], [picked(values[side.model]) for side in self._sides]
        typed = [(values[side.settings] or "").strip() for side in self._sides]
        labels = [text or "Defaults" for text in typed]
        try:
            left, right = (read_assignments(text.splitlines()) for text in typed)
            both = sides(left, right, {})
            schemes = [settings.pop("quantization", None) for settings in both]
            # Both are checked before either runs.
            requests = [Request(values[self._prompt] or "", settings, kind=kind) for settings in both]
            for scheme in schemes:
                self._service.options.load_options(quantization=scheme)
            feed.pair(labels, marks_differences=kind == "text" and models[0] == models[1])
            for model, request, scheme in zip(models, requests, schemes, strict=True):
                async with (
                    values[self._run].replace(partial(self._service.submit, request, model, scheme)) as job,
                    aclosing(follow(feed, job, traces.append)) as texts,
                ):
                    async for text in texts:
                        yield {shown: text}
                if not job.trace or job.trace.finish_reason == "cancelled":
                    yield {shown: feed.add("done", message="Stopped.").text}
                    return
            yield {shown: feed.add("done", message=_verdict(Comparison(*traces))).text}
        except PlaygroundError as error:
            yield {shown: feed.add("error", message=str(error)).text}


def _is_allowed(service: Service, pairing: tuple[str, ...]) -> bool:
    access = service.access
    for model, typed in zip(pairing[::2], pairing[1::2], strict=True):
        settings = read_assignments([typed])
        is_offered = model == AUTOMATIC or access.any_allowed or model in access.ids("text").values()
        is_capped = any(service.caps.top(n, int(v)) < int(v) for n, v in settings.items() if v.isdecimal())
        if not is_offered or is_capped or (access.fixed and "quantization" in settings):
            return False
    return True


def _verdict(comparison: Comparison) -> str:
    left, right, step = comparison.left, comparison.right, comparison.first_difference
    verdict = "Finished, one after the other."
    if left.model == right.model:
        verdict += " Every step is the same." if step is None else f" They first differ at step {step}."
    return f"{verdict} Seed {left.settings.seed}." if left.settings.seed == right.settings.seed else verdict
