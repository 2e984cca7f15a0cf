"""What one player on one open page shows, and what can be done with it: inspect, fork, save."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.engines.base import ForkRequest, InspectionRequest, Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.lab.advice import Advice, advise
from playground.lab.comparison import Comparison
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.settings.description import whole_number
from playground.traces.export import MEDIA_TYPES, export, format_of
from playground.traces.feed import Feed, heading, replay_feed
from playground.traces.inspection import Inspection
from playground.ui.controls import tell
from playground.ui.player import BATCH_SECONDS, follow
from playground.ui.session import Latest

_CANDIDATES = 5


class Stage:
    def __init__(self) -> None:
        self.run, self.inspecting = Latest(), Latest()
        self.traces: list[Trace] = []  # one run, or a parent and its fork
        self.advice: Advice | None = None
        self._recording: Trace | None = None
        self._to_repeat: Trace | None = None

    async def clear(self) -> str:
        await self.run.end()
        self.traces, self._to_repeat = [], None
        return Feed().add("clear").text

    async def replay(self, trace: Trace, to_repeat: bool = False) -> str:
        """With `to_repeat`, the next run of the same prompt is checked against this one."""
        await self.run.end()
        self.traces, self._recording, self._to_repeat = [trace], trace, trace if to_repeat else None
        return await asyncio.to_thread(replay_feed, trace)

    async def play(
        self,
        start: Callable[[], Job],
        on_start: Callable[[Job], object] = lambda job: None,
        hint: str = "",
        parent: tuple[Trace, int] | None = None,
    ) -> AsyncGenerator[str, None]:
        """Run a job in the player. Until its first frame comes, what was on show stays."""
        feed = Feed()

        def begin(trace: Trace) -> None:
            self.inspecting.cancel()
            self.traces = [parent[0], trace] if parent else [trace]
            if parent:
                feed.pair(["Parent", f"Fork from step {parent[1]}"], marks_differences=True).whole(parent[0])
            on_start(job)

        try:
            async with self.run.replace(start) as job:
                async with aclosing(follow(feed, job, begin)) as texts:
                    async for text in texts:
                        yield text
                yield self._conclude(feed, job.trace, hint, advises=not parent)
        except PlaygroundError as error:
            yield feed.add("error", message=str(error)).text

    async def fork(
        self, service: Service, event: gr.EventData, on_start: Callable[[Job], object]
    ) -> AsyncGenerator[str, None]:
        parent = self.lane(event.lane)
        request = ForkRequest(parent=parent, step=event.step, pin=event.pin, remask=event.remask)
        playing = self.play(
            lambda: self._submit(service, request, parent), on_start, parent=(parent, event.step)
        )
        async with aclosing(playing) as texts:
            async for text in texts:
                yield text

    async def inspect(self, service: Service, event: gr.EventData) -> AsyncGenerator[dict[str, Any], None]:
        """Values for the player's inspector."""
        answer = {"request": event.request}
        try:
            trace = self.lane(event.lane)
            inspection = Inspection.of(trace, event.position, _CANDIDATES)
            request = InspectionRequest(trace=trace, inspection=inspection)
            async with (
                self.inspecting.replace(lambda: self._submit(service, request, trace)) as job,
                aclosing(job.updates(BATCH_SECONDS)) as updates,
            ):
                async for _ in updates:
                    message = "" if job.done else "Recomputing its candidates…"
                    yield answer | {"looks": list(inspection.looks), "message": message}
        except PlaygroundError as error:
            yield answer | {"message": str(error)}

    def lane(self, lane: Any) -> Trace:
        if not self.traces:
            raise PlaygroundError("The server no longer has this run. Generate it again.")
        return self.traces[whole_number(lane, "lane", 0, len(self.traces) - 1)]

    def _submit(self, service: Service, request: Request, trace: Trace) -> Job:
        quantization = trace.made_with.get("quantization")
        # A file must not start a download or a load.
        if trace is self._recording and not service.describe(trace.model, quantization):
            raise PlaygroundError(f"Candidates and forks need {trace.model}. Load it under Model.")
        return service.submit(request, trace.model, quantization)

    def _conclude(self, feed: Feed, trace: Trace | None, hint: str, advises: bool) -> str:
        if trace is None or trace.finish_reason == "cancelled":
            return feed.add("done", message="Stopped.").text
        recorded, self._to_repeat = self._to_repeat, None
        if recorded and heading(recorded)["prompt"] == heading(trace)["prompt"]:
            step = Comparison(recorded, trace).first_difference
            hint = (
                "Every step matches the recording."
                if step is None
                else f"It first differs from the recording at step {step}."
            )
        self.advice = next(iter(advise(trace)), None) if advises else None
        if self.advice:
            feed.add("advice", message=self.advice.message, action=self.advice.action)
        return feed.add("done", message=f"Finished. {hint}".strip()).text


async def save_shown(session: Any, event: gr.EventData) -> Any:
    """The file travels inside the reply, so none is left on the server. Of a pair, the fork is saved."""
    try:
        trace, file_format = (
            session.stage.lane(len(session.stage.traces) - 1),
            format_of(f"run.{event.format}"),
        )
        content = await asyncio.to_thread(export, trace, file_format)
    except PlaygroundError as error:
        tell(gr.Warning, str(error))
        return gr.skip()
    uri = f"data:{MEDIA_TYPES[file_format]};base64,{b64encode(content).decode()}"
    return gr.update(
        download={"id": uuid4().hex, "name": f"run-{trace.settings.seed}.{file_format}", "uri": uri}
    )
