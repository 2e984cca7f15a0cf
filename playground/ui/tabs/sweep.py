"""One or two settings over many values, as a grid and a plot."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.base import KINDS
from playground.errors import PlaygroundError
from playground.lab.sweep.kept import KeptSweep, sweep_entry
from playground.lab.sweep.results import Sweep
from playground.lab.sweep.runner import SweepRunner
from playground.serving.backend import Backend
from playground.traces.feed import Feed
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.history.store import Entry
from playground.traces.trace import Trace
from playground.ui import examples
from playground.ui.controls import PRIVATE, Updates, Values, tell
from playground.ui.endpoints.arguments import errors_for_the_client
from playground.ui.endpoints.sweep import begin_sweep, paced
from playground.ui.player import Player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.tabs.sweep_panel import SweepPanel
from playground.ui.visitors import visitor


@dataclass
class _OpenSweep:
    """The sweep that one open page shows."""

    trace_at: Callable[[int], Trace | None] = lambda index: None
    queued: SweepRunner | None = None
    busy: bool = False
    stopped: bool = False


class SweepTab:
    def __init__(self, backend: Backend, keeper: Keeper, tab: gr.Tab) -> None:
        self._backend, self._keeper = backend, keeper
        self.grid = gr.State(_OpenSweep())
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                template, script = asset("sweep/view.html"), asset("sweep/view.js") + asset("sweep/mount.js")
                self.view = gr.HTML("", html_template=template, js_on_load=script, apply_default_css=False)
                with gr.Column(elem_classes="sweep-player"):
                    self._players = {kind: Player(backend, keeper, kind, visible="hidden") for kind in KINDS}
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = SweepPanel(backend, tab, self._prompt)
        self.drafted = [self._prompt, *self._panel.drafted]
        self.outputs = [self.view, self._prompt, *self._panel.outputs]
        self._wire()

    async def open(self, grid: _OpenSweep, entry: Entry) -> Updates:
        if entry.kind != "sweep":
            raise PlaygroundError("That entry is not a sweep.")
        if grid.busy:
            raise PlaygroundError("A sweep is running. Stop it, or let it end, before you open another.")
        kept = await asyncio.to_thread(KeptSweep, entry)
        grid.trace_at = kept.trace
        form = self._panel.showing(kept.state, kept.form)
        return form | {self.view: Feed("recording").add("grid", state=kept.state).text}

    async def runs(self, grid: _OpenSweep, indexes: list[int]) -> list[Trace]:
        traces = [await asyncio.to_thread(grid.trace_at, index) for index in indexes]
        if None in traces:
            raise PlaygroundError("That run is no longer on the server. Run the sweep again.")
        return list(filter(None, traces))

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(
                value=examples.TEXT, placeholder="Type a prompt, or choose a file of them"
            )
            self._file_note = prompt_box("Prompt file in use", interactive=False, visible=False)
            self._start, self._stop = start_and_stop("Run sweep")

    def _wire(self) -> None:
        inputs = {self.grid, self._prompt, *self._panel.inputs}
        views = [player.view for player in self._players.values()]
        gr.on(
            [self._start.click, self._prompt.submit], self._run, inputs, [self.view, self._start], **PRIVATE
        )
        self._stop.click(_stop_sweep, self.grid, **PRIVATE)
        screens = {player.screen for player in self._players.values()}
        self.view.opened(self._open_cell, {self.grid, *screens}, views, **PRIVATE)
        swapped = [self._file_note, self._prompt, self._panel.expected]
        self._panel.file.change(_show_file_note, self._panel.file, swapped, **PRIVATE)

    @property
    def model_menu(self) -> gr.Dropdown:
        return self._panel.model_menu

    async def _run(self, values: Values) -> AsyncIterator[tuple[Any, Any]]:
        grid: _OpenSweep = values[self.grid]
        if grid.busy:  # a stray Enter must not cost a long sweep
            yield gr.skip(), gr.skip()
            return
        grid.busy, grid.stopped, grid.queued = True, False, None
        feed, name = Feed(), visitor()
        try:
            vary, settings, more = self._panel.arguments(values)
            prompt = "" if more["prompts"] else values[self._prompt] or ""
            grid.queued = queued = await begin_sweep(self._backend, prompt, vary, settings, **more)
            grid.trace_at = partial(_trace_at, queued.sweep)
            if grid.stopped:
                queued.cancel()
            async with aclosing(_changes(queued, feed)) as changes:
                async for _ in changes:
                    yield feed.text, gr.update(interactive=False)
            feed.add("changes", summary=await asyncio.to_thread(_closing, queued.sweep))
        except PlaygroundError as error:
            feed.add("error", message=str(error))  # the sweep before stays
        finally:
            grid.busy, kept = False, None
            if grid.queued and any(cell.text is not None for cell in grid.queued.sweep.cells):
                form = {str(part.label): values[part] for part in self._panel.drafted}
                kept = self._keeper.keep_entry(name, partial(sweep_entry, grid.queued.sweep, form))
        yield feed.text, gr.update(interactive=True)
        if kept and (trouble := await asyncio.wrap_future(kept)):
            tell(gr.Warning, trouble)

    async def _open_cell(self, values: Values, event: gr.EventData) -> Updates:
        with errors_for_the_client():
            [trace] = await self.runs(values[self.grid], [event.index])
        shown = self._players[trace.kind]
        feed = await shown.open(values[shown.screen], Shown(trace), "run")
        hidden = {player.view: gr.update(visible="hidden") for player in self._players.values()}
        return hidden | {shown.view: gr.update(visible=True, value=feed)}


async def _changes(queued: SweepRunner, feed: Feed) -> AsyncGenerator[None, None]:
    """Adds the empty grid to the feed, and from then on only what has changed."""
    sweep = queued.sweep
    told, cells_told = sweep.summary(), len(sweep.changed)
    feed.add("grid", state=sweep.to_dict())

    def add_changes() -> None:
        nonlocal told, cells_told
        summary, changed = sweep.summary(), sweep.changed[cells_told:]
        new = {name: value for name, value in summary.items() if value != told[name]}
        if new or changed:
            feed.add("changes", summary=new, cells={index: sweep.cells[index].to_dict() for index in changed})
        told, cells_told = summary, cells_told + len(changed)

    async with aclosing(paced(queued)) as ticks:
        async for has_changed in ticks:
            if has_changed:
                add_changes()
            yield
    await asyncio.to_thread(add_changes)  # the last verdict tests the best point against each other one


def _closing(sweep: Sweep) -> dict[str, Any]:
    return {"csv": sweep.to_csv(), "plot": sweep.to_svg(), "pairs": [pair.to_dict() for pair in sweep.pairs]}


def _trace_at(sweep: Sweep, index: int) -> Trace | None:
    return sweep.cells[index].trace if index in range(len(sweep.cells)) else None


async def _stop_sweep(grid: _OpenSweep) -> None:
    grid.stopped = True
    if grid.queued:
        grid.queued.cancel()


async def _show_file_note(file: str | None) -> tuple[Any, ...]:
    """A file takes the place of the prompt and its answer."""
    note = gr.update(visible=bool(file), placeholder=file and f"The prompts come from {Path(file).name}")
    return note, gr.update(visible=not file), gr.update(interactive=not file)
