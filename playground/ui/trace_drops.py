"""Saved traces that are dropped on the page."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

import gradio as gr

from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.traces.files import open_trace
from playground.ui.controls import PRIVATE, Values, tell
from playground.ui.uploads import uploaded


class TakesTraces(Protocol):
    restore_inputs: set[Any]
    restore_outputs: list[Any]

    async def restore(self, values: Values, trace: Trace) -> dict[Any, Any]: ...


def take_traces(target: gr.HTML, tabs: gr.Tabs, takers: Mapping[str, TakesTraces]) -> None:
    """`takers` is keyed by kind, which is also the id of its tab."""

    async def receive(values: Values, event: gr.EventData) -> dict[Any, Any]:
        try:
            trace = await asyncio.to_thread(_read_upload, event.file)
            return await takers[trace.kind].restore(values, trace) | {tabs: gr.update(selected=trace.kind)}
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return {tabs: gr.skip()}

    inputs = {component for taker in takers.values() for component in taker.restore_inputs}
    outputs = [component for taker in takers.values() for component in taker.restore_outputs]
    target.trace(receive, inputs, [tabs, *outputs], **PRIVATE)


def _read_upload(file: Any) -> Trace:
    if not isinstance(file, dict):
        raise PlaygroundError("A trace must be uploaded as a file.")
    return open_trace(uploaded(file, "trace"))
