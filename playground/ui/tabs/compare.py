"""Two runs, side by side on one timeline."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

import gradio as gr

from playground.engines.base import KINDS, Kind, Request
from playground.errors import PlaygroundError
from playground.lab.comparison import Comparison, labels_of, sides
from playground.models.catalogue import BASELINE, FALLBACK, SUDOKU
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.settings.assignments import read_assignments, write_assignments
from playground.settings.holes import has_holes
from playground.settings.images import PICTURES
from playground.traces.history.keeper import Keeper
from playground.traces.trace import Trace
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, applied
from playground.ui.conversation import typed_for
from playground.ui.endpoints.arguments import take_edition
from playground.ui.model_menu import AUTOMATIC, picked
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.screen import Screen
from playground.ui.show import Show
from playground.ui.snippets import needed_settings
from playground.ui.tabs.compare_side import Side
from playground.ui.visitors import caller

_TEXTS, _BLANKS, _IMAGES = "Text models", "Blanks", "Image models"
_PROMPTS = {_TEXTS: examples.TEXT, _BLANKS: examples.BLANKS, _IMAGES: examples.PICTURE}
_TOGETHER = "Why parallel decoding can fail"
_LESSON = (
    "In one step, each word is likely by itself, but neither is chosen with the other in sight. "
    "With two steps, the second word fits the first. Click a word to see its candidates."
)
_RACE = "Diffusion against autoregressive"


class _Pairing(NamedTuple):
    left: str
    right: str
    left_model: str = AUTOMATIC
    right_model: str = AUTOMATIC
    prompt: str | None = None  # without one, the user's own stays


class CompareTab:
    def __init__(self, backend: Backend, keeper: Keeper, tab: gr.Tab) -> None:
        self._backend = backend
        self._mode = gr.Radio(
            list(_PROMPTS), value=_TEXTS, label="Kind", container=False, elem_classes="segmented"
        )
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box("Prompt for both", value=_PROMPTS[_TEXTS])
            go, stop = start_and_stop("Compare")
        with gr.Row(elem_classes="examples") as self._chips:
            self._pairing_chips = {
                title: gr.Button(title, size="sm", scale=0, min_width=0, visible=_may_run(backend, pairing))
                for title, pairing in _pairings(backend).items()
            }
        with gr.Row(elem_classes="compare-sides"):
            self._sides = [
                Side(backend, tab, "Left", "preset=exact"),
                Side(backend, tab, "Right", "preset=fast"),
            ]
        with gr.Column(elem_classes="under-forms"):
            self._players = {
                kind: Player(backend, keeper, kind, visible=kind == "text" or "hidden") for kind in KINDS
            }
        self.screens = {player.screen for player in self._players.values()}
        self._views = [player.view for player in self._players.values()]
        typed = [part for side in self._sides for part in (side.model, side.settings, side.prompt)]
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

        inputs: set[Any] = {*self.screens, *self.drafted}
        gr.on([go.click, self._prompt.submit], self._compare, inputs, self._views, **PRIVATE)
        for title, chip in self._pairing_chips.items():
            chip.click(partial(self._take_pairing, title), inputs, self.outputs, **PRIVATE).then(
                self._compare, inputs, self._views, **PRIVATE
            )
        self._mode.input(self._switch, inputs, self.outputs, **PRIVATE)
        tab.select(self._fit_on_opening, inputs, self.outputs, **PRIVATE)
        gr.on([side.model.input for side in self._sides], self._example, inputs, [self._prompt], **PRIVATE)
        for screen in self.screens:
            stop.click(Screen.stop, screen, **PRIVATE)

    async def open(
        self, values: Values, traces: list[Trace], source: str = "the history", names: list[str] | None = None
    ) -> Updates:
        """Two finished runs. Without names, each is headed by the settings in which it differs."""
        left, right = traces
        if left.kind != right.kind:
            raise PlaygroundError("A text cannot be compared with a picture. Pick two of one kind.")
        comparison, player = Comparison(left, right), self._players[left.kind]
        verdict = await asyncio.to_thread(_verdict, comparison)
        labels = labels_of(comparison)
        feed = await player.open_pair(
            values[player.screen], traces, names or labels, f"From {source}. {verdict}"
        )
        mode = _IMAGES if left.kind == "image" else _BLANKS if left.settings.get("canvas") else _TEXTS
        updates = self._fitted(mode)
        updates |= {self._mode: mode, self._prompt: typed_for(left)}
        for side, trace in zip(self._sides, traces, strict=True):
            updates[side.model]["value"], updates[side.settings] = trace.model, self._spelt_out(trace)
            updates[side.prompt]["value"] = "" if typed_for(trace) == typed_for(left) else typed_for(trace)
        return updates | {player.view: gr.update(visible=True, value=feed)}

    def _spelt_out(self, trace: Trace) -> str:
        """The settings that repeat it. Without its model at hand, that takes all of them."""
        made_with = trace.made_with
        model = self._backend.describe(caller(), ModelChoice(trace.model, kind=trace.kind))
        settings = needed_settings(model, trace.settings) if model else trace.settings
        names = [name for name in settings if name in made_with.get("controls", settings)]
        typed = {name: settings[name] for name in names if name not in ("canvas", *PICTURES)}
        usual = self._backend.options.quantization
        typed |= (
            {"quantization": made_with.get("quantization")} if made_with.get("quantization") != usual else {}
        )
        typed |= {"adapter": made_with.get("adapter")}
        return write_assignments(
            {name: value for name, value in typed.items() if value not in (None, "", [], {})}
        )

    def _take_pairing(self, title: str, values: Values) -> Updates:
        pairing = _pairings(self._backend, self._opens_on_puzzles)[title]
        filled = self._filled(pairing)
        prompt = {self._prompt: pairing.prompt} if pairing.prompt else self._example(applied(values, filled))
        return filled | prompt

    @property
    def _opens_on_puzzles(self) -> bool:
        """Without a network the default model is the Sudoku one, which is known only after the start."""
        return examples.names_a_solver(self._backend, AUTOMATIC)

    def _fit_on_opening(self, values: Values) -> Updates:
        return self._fitted(values[self._mode]) | self._example(values)

    def _example(self, values: Values) -> Updates:
        mode, models = values[self._mode], (values[side.model] for side in self._sides)
        solves = mode == _TEXTS and any(examples.names_a_solver(self._backend, model) for model in models)
        return examples.replacing(
            self._prompt, values[self._prompt], examples.PUZZLE if solves else _PROMPTS[mode]
        )

    def _filled(self, pairing: _Pairing) -> Updates:
        left, right = self._sides
        models = {left.model: pairing.left_model, right.model: pairing.right_model}
        return {left.settings: pairing.left, right.settings: pairing.right, **models}

    async def _switch(self, values: Values) -> Updates:
        for screen in self.screens:
            await values[screen].stop()
        return self._opening(values, values[self._mode])

    def _opening(self, values: Values, mode: str) -> Updates:
        """The mode's example. A prompt of the user's own stays."""
        most = self._backend.caps.top("steps", {_IMAGES: 20, _BLANKS: 8}.get(mode, 0))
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
        pairings = _pairings(self._backend, self._opens_on_puzzles)
        offered = [title for title, pairing in pairings.items() if _may_run(self._backend, pairing)]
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
        own_prompts = [(values[side.prompt] or "").strip() if kind == "image" else "" for side in self._sides]
        labels = [
            ", ".join(filter(None, parts)) or "Defaults" for parts in zip(own_prompts, typed, strict=True)
        ]
        filling = values[self._mode] == _BLANKS or (kind == "text" and has_holes(prompt))

        async def script(show: Show) -> str:
            left, right = (read_assignments(text.splitlines()) for text in typed)
            for settings, own in zip((left, right), own_prompts, strict=True):
                settings |= {"prompt": own} if own else {}
            both = sides(left, right, {"canvas": prompt} if filling else {})
            # Both are checked before either runs.
            first, second = [
                self._checked(kind, "" if filling else prompt, *pair)
                for pair in zip(both, models, strict=True)
            ]
            show.pair(labels, kind == "text" and models[0] == models[1])
            one = await show.run(self._backend.submit(caller(), *first))
            other = await show.run(self._backend.submit(caller(), *second), beside=one)
            verdict = await asyncio.to_thread(_verdict, Comparison(one, other))
            is_the_lesson = (
                prompt == examples.TWO_WORDS and one.text != other.text and one.usage.forward_passes == 1
            )
            return f"Finished, one after the other. {_LESSON if is_the_lesson else verdict}"

        player = self._players[kind]
        async with player.play(values[player.screen], script) as feeds:
            async for feed in feeds:
                yield {player.view: feed}

    def _checked(
        self, kind: Kind, prompt: str, settings: dict[str, Any], model: str | None
    ) -> tuple[Request, ModelChoice]:
        scheme = settings.pop("quantization", None)
        choice = ModelChoice(model, scheme, kind, take_edition(settings))
        self._backend.registry.admit(caller(), choice)
        # Each side has a scope of its own, or the second would have a head start.
        prompt = settings.pop("prompt", prompt)
        return Request(prompt, settings, kind=kind, keeps_candidates=True, scope=token_hex()), choice


def _kind_of(mode: str) -> Kind:
    return "image" if mode == _IMAGES else "text"


def _pairings(backend: Backend, for_puzzles: bool = False) -> dict[str, _Pairing]:
    """Within the server's caps."""
    caps = backend.caps
    length = caps.top("length", 32)
    steps = caps.top("steps", length)
    few = max(steps // 4, 1)
    sized = "" if for_puzzles else f"length={length}, "  # a puzzle has its own length
    pairings = {
        "Exact against fast": _Pairing("preset=exact", "preset=fast"),
        f"{steps} steps against {few}": _Pairing(f"{sized}steps={steps}", f"{sized}steps={few}"),
        _RACE: _Pairing(f"{sized}preset=fast", f"length={length}", AUTOMATIC, BASELINE.name),
        _TOGETHER: _Pairing("steps=1", "steps=2", FALLBACK.name, FALLBACK.name, examples.TWO_WORDS),
        "Sudoku: left to right against confidence": _Pairing(
            "order=left_to_right", "order=confidence", SUDOKU.name, SUDOKU.name, examples.PUZZLE
        ),
    }
    if for_puzzles:
        del pairings[_RACE], pairings[_TOGETHER]
    if not backend.registry.fixed:
        pairings["Full precision against int8"] = _Pairing("quantization=none", "quantization=int8")
    return pairings


def _may_run(backend: Backend, pairing: _Pairing) -> bool:
    registry, model = backend.registry, pairing.right_model
    return model == AUTOMATIC or registry.allows_any(caller()) or registry.find_served(model) is not None


def _verdict(comparison: Comparison) -> str:
    left, right, step = comparison.left, comparison.right, comparison.first_difference
    said = []
    if left.model == right.model:
        said.append("Every step is the same." if step is None else f"They first differ at step {step}.")
    if left.settings.seed == right.settings.seed:
        said.append(f"Seed {left.settings.seed}.")
    return " ".join(said)
