"""Two runs of one prompt, side by side on one timeline."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, NamedTuple

import gradio as gr

from playground import catalog
from playground.engines.base import KINDS, Kind, Request
from playground.engines.loading.known_models import SUDOKU
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.lab.comparison import Comparison, differing_settings, sides
from playground.serving.service import Service
from playground.settings.assignments import read_assignments
from playground.settings.holes import has_holes
from playground.settings.loading import Variant
from playground.traces.history.keeper import Keeper
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, applied
from playground.ui.endpoints.arguments import take_variant
from playground.ui.model_menu import AUTOMATIC, picked
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.show import Show
from playground.ui.stage import Stage
from playground.ui.tabs.compare_side import Side

_TEXTS, _BLANKS, _IMAGES = "Text models", "Blanks", "Image models"
_PROMPTS = {_TEXTS: examples.TEXT, _BLANKS: examples.BLANKS, _IMAGES: examples.PICTURE}
_RACE = "Diffusion against autoregressive"


class _Pairing(NamedTuple):
    left: str
    right: str
    left_model: str = AUTOMATIC
    right_model: str = AUTOMATIC
    prompt: str | None = None  # without one, the user's own stays


class CompareTab:
    def __init__(self, service: Service, keeper: Keeper, tab: gr.Tab) -> None:
        self._service = service
        self._mode = gr.Radio(
            list(_PROMPTS), value=_TEXTS, label="Kind", container=False, elem_classes="segmented"
        )
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box("Prompt for both", value=_PROMPTS[_TEXTS])
            go, stop = start_and_stop("Compare")
        with gr.Row(elem_classes="examples") as self._chips:
            self._pairing_chips = {
                title: gr.Button(title, size="sm", scale=0, min_width=0) for title in _pairings(service)
            }
        with gr.Row(elem_classes="compare-sides"):
            self._sides = [
                Side(service, tab, "Left", "preset=exact"),
                Side(service, tab, "Right", "preset=fast"),
            ]
        with gr.Column(elem_classes="under-forms"):
            self._players = {
                kind: Player(service, keeper, kind, visible=kind == "text" or "hidden") for kind in KINDS
            }
        self.stages = {player.stage for player in self._players.values()}
        self._views = [player.view for player in self._players.values()]
        typed = [part for side in self._sides for part in (side.model, side.settings)]
        self.drafted = [self._mode, self._prompt, *typed]
        self.outputs = [
            self._mode,
            self._prompt,
            self._chips,
            *self._pairing_chips.values(),
            *self._views,
            *self._sides[0].parts,
            *self._sides[1].parts,
        ]

        inputs: set[Any] = {*self.stages, *self.drafted}
        gr.on([go.click, self._prompt.submit], self._compare, inputs, self._views, **PRIVATE)
        for title, chip in self._pairing_chips.items():
            chip.click(partial(self._take_pairing, title), inputs, self.outputs, **PRIVATE).then(
                self._compare, inputs, self._views, **PRIVATE
            )
        self._mode.input(self._switch, inputs, self.outputs, **PRIVATE)
        tab.select(self._fit_on_opening, inputs, self.outputs, **PRIVATE)
        gr.on([side.model.input for side in self._sides], self._example, inputs, [self._prompt], **PRIVATE)
        for stage in self.stages:
            stop.click(Stage.stop, stage, **PRIVATE)

    async def open(self, values: Values, traces: list[Trace]) -> Updates:
        """Two finished runs."""
        left, right = traces
        if left.kind != right.kind:
            raise PlaygroundError("A text cannot be compared with a picture. Pick two of one kind.")
        comparison, player = Comparison(left, right), self._players[left.kind]
        verdict = await asyncio.to_thread(_verdict, comparison)
        labels = [_spelt(settings) or "The same settings" for settings in differing_settings(comparison)]
        feed = await player.open_pair(values[player.stage], traces, labels, f"From the history. {verdict}")
        mode = _IMAGES if left.kind == "image" else _BLANKS if values[self._mode] == _BLANKS else _TEXTS
        updates = self._fitted(mode) if mode == values[self._mode] else self._opening(values, mode)
        return updates | {self._mode: mode, player.view: gr.update(visible=True, value=feed)}

    def _take_pairing(self, title: str, values: Values) -> Updates:
        pairing = _pairings(self._service, self._opens_on_puzzles)[title]
        filled = self._filled(pairing)
        prompt = {self._prompt: pairing.prompt} if pairing.prompt else self._example(applied(values, filled))
        return filled | prompt

    @property
    def _opens_on_puzzles(self) -> bool:
        """Without a network the default model is the Sudoku one, which is known only after the start."""
        return examples.names_a_solver(self._service, AUTOMATIC)

    def _fit_on_opening(self, values: Values) -> Updates:
        return self._fitted(values[self._mode]) | self._example(values)

    def _example(self, values: Values) -> Updates:
        mode, models = values[self._mode], (values[side.model] for side in self._sides)
        solves = mode == _TEXTS and any(examples.names_a_solver(self._service, model) for model in models)
        return examples.replacing(
            self._prompt, values[self._prompt], examples.PUZZLE if solves else _PROMPTS[mode]
        )

    def _filled(self, pairing: _Pairing) -> Updates:
        left, right = self._sides
        models = {left.model: pairing.left_model, right.model: pairing.right_model}
        return {left.settings: pairing.left, right.settings: pairing.right, **models}

    async def _switch(self, values: Values) -> Updates:
        for stage in self.stages:
            await values[stage].stop()
        return self._opening(values, values[self._mode])

    def _opening(self, values: Values, mode: str) -> Updates:
        """The mode's example. A prompt of the user's own stays."""
        most = self._service.caps.top("steps", {_IMAGES: 20, _BLANKS: 8}.get(mode, 0))
        few = 1 if mode == _BLANKS else max(most // 4, 1)
        pairing = (
            _Pairing(f"steps={most}", f"steps={few}") if most else _Pairing("preset=exact", "preset=fast")
        )
        updates = self._fitted(mode)
        for component, value in self._filled(pairing).items():
            updates[component] = updates.get(component, gr.update()) | {"value": value}
        return updates | self._example(applied(values, updates | {self._mode: mode}))

    def _fitted(self, mode: str) -> Updates:
        kind, updates = _kind_of(mode), {self._chips: gr.update(visible=mode == _TEXTS)}
        offered = _pairings(self._service, self._opens_on_puzzles)
        updates |= {chip: gr.update(visible=title in offered) for title, chip in self._pairing_chips.items()}
        for side in self._sides:
            updates |= side.switched(kind, mode == _BLANKS)
        return updates | {
            p.view: gr.update(visible=own == kind or "hidden") for own, p in self._players.items()
        }

    async def _compare(self, values: Values) -> AsyncIterator[Updates]:
        kind, prompt = _kind_of(values[self._mode]), values[self._prompt] or ""
        models = [picked(values[side.model]) for side in self._sides]
        typed = [(values[side.settings] or "").strip() for side in self._sides]
        filling = values[self._mode] == _BLANKS or (kind == "text" and has_holes(prompt))

        async def script(show: Show) -> str:
            left, right = (read_assignments(text.splitlines()) for text in typed)
            both = sides(left, right, {"canvas": prompt} if filling else {})
            # Both are checked before either runs.
            first, second = [
                self._checked(kind, "" if filling else prompt, *pair)
                for pair in zip(both, models, strict=True)
            ]
            show.pair([text or "Defaults" for text in typed], kind == "text" and models[0] == models[1])
            one = await show.run(self._service.submit(*first))
            other = await show.run(self._service.submit(*second), beside=one)
            return (
                f"Finished, one after the other. {await asyncio.to_thread(_verdict, Comparison(one, other))}"
            )

        player = self._players[kind]
        async with player.play(values[player.stage], script) as feeds:
            async for feed in feeds:
                yield {player.view: feed}

    def _checked(
        self, kind: Kind, prompt: str, settings: dict[str, Any], model: str | None
    ) -> tuple[Request, str | None, str | None, Variant]:
        scheme = settings.pop("quantization", None)
        variant = take_variant(settings)
        self._service.options.load_options(model, scheme, variant)
        return Request(prompt, settings, kind=kind), model, scheme, variant


def _kind_of(mode: str) -> Kind:
    return "image" if mode == _IMAGES else "text"


def _pairings(service: Service, for_puzzles: bool = False) -> dict[str, _Pairing]:
    """Those that this server can run, within its caps."""
    access, caps = service.access, service.caps
    length = caps.top("length", 32)
    steps = caps.top("steps", length)
    few = max(steps // 4, 1)
    sized = "" if for_puzzles else f"length={length}, "  # a puzzle has its own length
    pairings = {
        "Exact against fast": _Pairing("preset=exact", "preset=fast"),
        f"{steps} steps against {few}": _Pairing(f"{sized}steps={steps}", f"{sized}steps={few}"),
        _RACE: _Pairing(f"{sized}preset=fast", f"length={length}", AUTOMATIC, catalog.BASELINE.name),
        "Sudoku: left to right against confidence": _Pairing(
            "order=left_to_right", "order=confidence", SUDOKU.name, SUDOKU.name, examples.PUZZLE
        ),
    }
    if for_puzzles:
        del pairings[_RACE]
    if not access.fixed:
        pairings["Full precision against int8"] = _Pairing("quantization=none", "quantization=int8")
    return {
        title: pairing
        for title, pairing in pairings.items()
        if pairing.right_model == AUTOMATIC or access.may_name(access.location(pairing.right_model))
    }


def _spelt(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!s:.40}" for name, value in settings.items())


def _verdict(comparison: Comparison) -> str:
    left, right, step = comparison.left, comparison.right, comparison.first_difference
    said = []
    if left.model == right.model:
        said.append("Every step is the same." if step is None else f"They first differ at step {step}.")
    if left.settings.seed == right.settings.seed:
        said.append(f"Seed {left.settings.seed}.")
    return " ".join(said)
