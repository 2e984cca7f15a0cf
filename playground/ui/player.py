"""The one player of every tab, with all that can be done in it: inspect, fork, save, open."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.bundled import asset
from playground.engines.base import InspectionRequest, Kind
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.serving.service import Service
from playground.traces.export import MEDIA_TYPES, export, format_of
from playground.traces.feed import Feed, player_markup, player_script, recording_label
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.inspection import Inspection
from playground.ui.controls import PRIVATE, tell
from playground.ui.show import BATCH_SECONDS, Show, submit_on
from playground.ui.stage import Origin, Stage
from playground.ui.visitors import visitor

_CANDIDATES = 5


class Player:
    def __init__(self, service: Service, keeper: Keeper, kind: Kind, **options: Any) -> None:
        self._service, self._keeper = service, keeper
        self.stage = gr.State(Stage())  # Gradio gives each open page a copy
        # The template is constant and the values are only data: Gradio would evaluate text in a template.
        self.view = view = gr.HTML(
            "",
            html_template=player_markup(kind, ["steer", "files"] if kind == "text" else ["files"]),
            js_on_load=player_script() + asset("download.js") + asset("player/mount.js"),
            apply_default_css=False,
            inspection={},
            download={},
            **options,
        )
        view.save(self._save, self.stage, view, **PRIVATE)
        if kind == "text":
            view.inspect(self._inspect, self.stage, view, **PRIVATE)
            view.fork(self._fork, self.stage, view, **PRIVATE)

    def play(
        self, stage: Stage, script: Callable[[Show], Awaitable[str]]
    ) -> aclosing[AsyncGenerator[str, None]]:
        """Runs the script, and yields the view's value each time that it has grown."""
        return aclosing(Show(self._service, self._keeper, stage).stream(script))

    async def open(self, stage: Stage, run: Shown, origin: Origin, message: str | None = None) -> str:
        """Without a message the run is replayed from its start. With one, its last step is shown."""
        await stage.running.end()
        stage.put([run.parent[0], run.trace] if run.parent else [run.trace], origin)
        run_id = None if origin == "demonstration" else self._keeper.remember(visitor(self._service), run)

        def write() -> str:
            feed = Feed("recording")
            (feed.parent(*run.parent) if run.parent else feed).whole(run.trace, run_id)
            if message is None:
                return feed.add("play", message=recording_label(run.trace)).text
            return feed.add("done", message=message).text

        return await asyncio.to_thread(write)

    async def open_pair(self, stage: Stage, traces: list[Trace], labels: list[str], message: str) -> str:
        await stage.running.end()
        stage.put(traces, "history")
        left, right = traces
        feed = Feed("recording").pair(labels, left.kind == "text" and left.model == right.model)
        return await asyncio.to_thread(
            lambda: feed.whole(left).whole(right).add("done", message=message).text
        )

    async def clear(self, stage: Stage) -> str:
        await stage.running.end()
        stage.put([])
        return Feed().add("clear").text

    async def _fork(self, stage: Stage, event: gr.EventData) -> AsyncIterator[str]:
        shown = Stage(traces=stage.traces)  # a run that is ending must not change what was clicked

        async def script(show: Show) -> str:
            await show.fork(shown.lane(event.lane), event.step, pin=event.pin, remask=event.remask, fit=True)
            return "Finished."

        async with self.play(stage, script) as feeds:
            async for feed in feeds:
                yield feed

    async def _inspect(self, stage: Stage, event: gr.EventData) -> AsyncIterator[dict[str, Any]]:
        def answer(**parts: Any) -> dict[str, Any]:
            return gr.update(inspection={"request": event.request, **parts})

        try:
            trace = stage.lane(event.lane)
            inspection = Inspection.of(trace, event.position, _CANDIDATES)
            request = InspectionRequest(trace=trace, inspection=inspection)
            async with stage.inspecting.turn() as adopt:
                job = adopt(submit_on(self._service, stage, request, trace))
                async with aclosing(job.updates(BATCH_SECONDS)) as updates:
                    async for _ in updates:
                        message = "" if job.done else "Recomputing its candidates…"
                        yield answer(looks=list(inspection.looks), message=message)
        except PlaygroundError as error:
            yield answer(message=str(error))

    async def _save(self, stage: Stage, event: gr.EventData) -> Any:
        try:
            return gr.update(download=await download_of(stage.lane(event.lane), event.format))
        except PlaygroundError as error:
            tell(gr.Warning, str(error))
            return gr.skip()


async def download_of(trace: Trace, file_format: str) -> dict[str, str]:
    file_format = format_of(f"run.{file_format}")
    content = await asyncio.to_thread(export, trace, file_format)
    return download(f"run-{trace.settings.seed}.{file_format}", MEDIA_TYPES[file_format], content)


def download(name: str, media_type: str, content: bytes) -> dict[str, str]:
    """The file travels inside the reply, so none is left on the server."""
    return {"id": uuid4().hex, "name": name, "uri": f"data:{media_type};base64,{b64encode(content).decode()}"}
