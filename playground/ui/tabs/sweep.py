"""One or two settings over many values, as a grid and a plot."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.bundled import asset
from playground.engines.base import Kind
from playground.errors import PlaygroundError
from playground.lab.sweep.queued import QueuedSweep
from playground.serving.service import Service
from playground.traces.feed import replay_feed
from playground.ui.controls import PRIVATE, Values
from playground.ui.endpoints.sweep import begin_sweep, states
from playground.ui.player import player
from playground.ui.prompt_row import prompt_box, start_and_stop
from playground.ui.tabs.sweep_panel import SweepPanel


@dataclass
class Session:
    queued: QueuedSweep | None = None
    state: dict[str, Any] = field(default_factory=dict)  # what the page shows
    busy: bool = False
    stopped: bool = False


class SweepTab:
    def __init__(self, service: Service, tab: gr.Tab) -> None:
        self._service = service
        self._session = gr.State(Session())
        with gr.Row(elem_classes="workbench"):
            with gr.Column(scale=1, min_width=320, elem_classes="bench-main"):
                self._lay_out_prompt()
                template, script = asset("sweep/view.html"), asset("sweep/view.js") + asset("sweep/mount.js")
                self._view = gr.HTML({}, html_template=template, js_on_load=script, apply_default_css=False)
                with gr.Column(elem_classes="sweep-player"):
                    self._players: dict[Kind, gr.HTML] = {"text": player("text"), "image": player("image")}
                self._players["image"].visible = False
            with gr.Column(scale=0, min_width=320, elem_classes="bench-side"):
                self._panel = SweepPanel(service, tab)
        self._wire()

    def _lay_out_prompt(self) -> None:
        with gr.Row(elem_classes="prompt-row"):
            self._prompt = prompt_box(placeholder="Type a prompt, or choose a file of them")
            self._file_note = prompt_box("Prompt file in use", interactive=False, visible=False)
            self._start, self._stop = start_and_stop("Run sweep")

    def _wire(self) -> None:
        inputs = {self._session, self._prompt, *self._panel.inputs}
        gr.on(
            [self._start.click, self._prompt.submit], self._run, inputs, [self._view, self._start], **PRIVATE
        )
        self._stop.click(_stop_sweep, self._session, **PRIVATE)
        self._view.opened(self._open, self._session, list(self._players.values()), **PRIVATE)
        swapped = [self._file_note, self._prompt, self._panel.expected]
        self._panel.file.change(_show_file_note, self._panel.file, swapped, **PRIVATE)

    async def _run(self, values: Values) -> AsyncIterator[tuple[Any, Any]]:
        session: Session = values[self._session]
        if session.busy:  # a stray Enter must not cost a long sweep
            yield gr.skip(), gr.skip()
            return
        session.busy, session.stopped = True, False
        try:
            vary, settings, more = self._panel.arguments(values)
            prompt = "" if more["prompts"] else values[self._prompt] or ""
            queued, run = await begin_sweep(self._service, prompt, vary, settings, **more), uuid4().hex
            if session.stopped:
                queued.cancel()
            async with aclosing(states(queued)) as updates:
                async for state in updates:
                    session.queued, session.state = queued, state | {"id": run}
                    if "csv" not in state:
                        yield session.state, gr.update(interactive=False)
            last = session.state
        except PlaygroundError as error:
            last = session.state | {"error": str(error)}  # the sweep before stays
        finally:
            session.busy = False
        yield last, gr.update(interactive=True)

    def _open(self, session: Session, event: gr.EventData) -> dict[Any, Any]:
        cells = session.queued.sweep.cells if session.queued else []
        if (
            not session.queued
            or event.index not in range(len(cells))
            or not (trace := cells[event.index].trace)
        ):
            raise gr.Error("That run is no longer on the server. Run the sweep again.", print_exception=False)
        shown = self._players[session.queued.sweep.plan.kind]
        hidden = {component: gr.update(visible=False, value="") for component in self._players.values()}
        return hidden | {shown: gr.update(visible=True, value=replay_feed(trace))}


async def _stop_sweep(session: Session) -> None:
    session.stopped = True
    if session.queued:
        session.queued.cancel()


async def _show_file_note(file: str | None) -> tuple[Any, ...]:
    """A file takes the place of the prompt and its answer."""
    note = gr.update(visible=bool(file), placeholder=file and f"The prompts come from {Path(file).name}")
    return note, gr.update(visible=not file), gr.update(interactive=not file)
