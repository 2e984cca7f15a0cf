"""Opens saved runs in their own tab: dropped files, the history's entries and a sweep's pairs."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import gradio as gr

from playground.errors import PlaygroundError
from playground.traces.files import open_trace
from playground.traces.history.keeper import Shown
from playground.ui.controls import PRIVATE, Updates, Values, tell
from playground.ui.screen import Origin
from playground.ui.tabs.base import ModelTab
from playground.ui.tabs.compare import CompareTab
from playground.ui.tabs.history import HistoryTab
from playground.ui.tabs.sweep import SweepTab
from playground.ui.uploads import uploaded


class Opener:
    def __init__(self, tabs: gr.Tabs, by_kind: Mapping[str, ModelTab]) -> None:
        """A kind is also the id of its tab."""
        self._tabs, self._by_kind = tabs, by_kind

    def take_files(self, target: gr.HTML) -> None:
        async def read(event: gr.EventData) -> Shown:
            if not isinstance(event.file, dict):
                raise PlaygroundError("A trace must be uploaded as a file.")
            return Shown(await asyncio.to_thread(open_trace, uploaded(event.file, "trace")), from_file=True)

        self._open_runs(target.trace, read, "file")

    def take_entries(self, history: HistoryTab, compare: CompareTab, sweep: SweepTab) -> None:
        async def open_pair(values: Values, event: gr.EventData) -> tuple[str, Updates]:
            first, second = event.ids
            return "compare", await compare.open(
                values, [(await history.run(one)).trace for one in (first, second)]
            )

        async def open_disagreement(values: Values, event: gr.EventData) -> tuple[str, Updates]:
            first, second = event.cells
            traces, names = await sweep.runs(values[sweep.grid], [first, second]), map(str, event.names)
            return "compare", await compare.open(values, traces, "the sweep", list(names))

        async def open_sweep(values: Values, event: gr.EventData) -> tuple[str, Updates]:
            return "sweep", await sweep.open(values[sweep.grid], await history.entry(event.id))

        self._open_runs(history.view.opened, lambda event: history.run(event.id), "history")
        comparing = {*compare.screens, *compare.drafted}
        self._listen(history.view.compared, open_pair, comparing, compare.outputs)
        self._listen(sweep.view.compared, open_disagreement, {sweep.grid, *comparing}, compare.outputs)
        self._listen(history.view.swept, open_sweep, {sweep.grid}, sweep.outputs)

    def _open_runs(
        self, listen: Callable[..., Any], read: Callable[[gr.EventData], Awaitable[Shown]], origin: Origin
    ) -> None:
        async def open_run(values: Values, event: gr.EventData) -> tuple[str, Updates]:
            run = await read(event)
            return run.trace.kind, await self._by_kind[run.trace.kind].open(values, run, origin)

        inputs = {component for tab in self._by_kind.values() for component in tab.inputs}
        outputs = [part for tab in self._by_kind.values() for part in tab.outputs]
        opened = self._listen(listen, open_run, inputs, outputs)
        for tab in self._by_kind.values():
            tab.meet_loaded_model_after(opened.then)

    def _listen(
        self,
        listen: Callable[..., Any],
        open_: Callable[[Values, gr.EventData], Awaitable[tuple[str, Updates]]],
        inputs: set[Any],
        outputs: list[Any],
    ) -> Any:
        """`open_` also gives the tab to turn to."""

        async def receive(values: Values, event: gr.EventData) -> Updates:
            try:
                tab, updates = await open_(values, event)
            except PlaygroundError as error:
                tell(gr.Warning, str(error))
                return {self._tabs: gr.skip()}
            return updates | {self._tabs: gr.update(selected=tab)}

        return listen(receive, inputs, [self._tabs, *outputs], **PRIVATE)
