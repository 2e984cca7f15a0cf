"""What one press of a button brings into a player: a load, one or more runs, and a closing message."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from playground.engines.base import ForkRequest, Request
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.lab.advice import advise
from playground.lab.comparison import Comparison
from playground.serving.jobs import Job
from playground.serving.service import Service
from playground.settings.loading import Variant
from playground.traces.feed import Feed, heading
from playground.traces.history.keeper import Keeper, Shown
from playground.ui.stage import Stage
from playground.ui.visitors import visitor

# Gradio's cost is by the message, so frames that come faster than this travel together.
BATCH_SECONDS = 0.06


class _StoppedError(Exception):
    pass


class Show:
    """The player keeps what it was showing until the first frame of a new run comes."""

    def __init__(self, service: Service, keeper: Keeper, stage: Stage) -> None:
        self._service, self._keeper, self.stage = service, keeper, stage
        self._visitor, self._feed, self._changed = visitor(service), Feed(), asyncio.Event()
        self._adopt: Callable[[Job], Job]
        self._kept: list[Awaitable[str]] = []

    async def stream(self, script: Callable[["Show"], Awaitable[str]]) -> AsyncGenerator[str, None]:
        """The feed, each time that it may have grown. The script returns the closing message."""
        async with self.stage.running.turn() as self._adopt:
            playing = asyncio.create_task(self._play(script))
            playing.add_done_callback(lambda _: self._changed.set())
            try:
                while not playing.done():
                    await self._changed.wait()
                    self._changed.clear()
                    yield self._feed.text
                playing.result()
                yield self._feed.text
            finally:
                playing.cancel()

    async def wait_for(self, load: Job) -> None:
        await self._follow(load, lambda trace: None)
        if load.cancelled:
            raise _StoppedError

    def pair(self, labels: Sequence[str], marks_differences: bool) -> None:
        """The next two runs stand side by side."""
        self._feed.pair(labels, marks_differences)

    async def run(
        self,
        job: Job,
        on_start: Callable[[Job], object] = lambda job: None,
        beside: Trace | None = None,
        parent: tuple[Trace, int] | None = None,
    ) -> Trace:
        """Play a job, and keep its run however it ends."""

        def begin(trace: Trace) -> None:
            left = parent[0] if parent else beside
            self.stage.put([left, trace] if left else [trace])
            if parent:
                self._feed.parent(*parent)
            self._feed.start(trace, self._keeper.remember(self._visitor, Shown(trace, parent)))
            on_start(job)

        try:
            await self._follow(job, begin)
        finally:
            if job.trace and job.trace.frames[1:]:
                self._kept.append(
                    asyncio.wrap_future(self._keeper.keep(self._visitor, Shown(job.trace, parent)))
                )
        if job.trace is None or job.trace.finish_reason == "cancelled":
            raise _StoppedError
        return job.trace

    async def fork(self, parent: Trace, step: int, **edits: Any) -> Trace:
        request = ForkRequest(parent=parent, step=step, **edits)
        return await self.run(submit_on(self._service, self.stage, request, parent), parent=(parent, step))

    async def generate(self, job: Job, on_start: Callable[[Job], object] = lambda job: None) -> str:
        """A new run, with advice on it. If it repeats an opened one, this says whether the two agree."""
        opened = self.stage.to_repeat
        trace = await self.run(job, on_start)
        if opened is None or _asked(opened) != _asked(trace):
            self._advise(trace)
            return ""
        for edit in opened.edits:
            trace = await self.fork(trace, **edit | {"step": min(edit["step"], len(trace.frames) - 1)})
        if not opened.edits:
            self._advise(trace)
        if (step := await asyncio.to_thread(lambda: Comparison(opened, trace).first_difference)) is None:
            return "Every step matches the recording."
        return f"It first differs from the recording at step {step}."

    def _advise(self, trace: Trace) -> None:
        self.stage.advice = advice = next(iter(advise(trace)), None)
        if advice:
            self._feed.add("advice", message=advice.message, action=advice.action)

    async def _play(self, script: Callable[["Show"], Awaitable[str]]) -> None:
        try:
            self._feed.add("done", message=await script(self))
        except _StoppedError:
            self._feed.add("done", message="Stopped.")
        except PlaygroundError as error:
            self._feed.add("error", message=str(error))
        if self._kept:
            # A slow disk holds up neither the closing message nor the next run.
            kept, _ = await asyncio.wait(map(asyncio.ensure_future, self._kept), timeout=0.5)
            for trouble in {each.result() for each in kept} - {""}:
                self._feed.add("warning", message=trouble)

    async def _follow(self, job: Job, on_start: Callable[[Trace], object]) -> None:
        status = None
        async with aclosing(self._adopt(job).updates(BATCH_SECONDS)) as updates:
            async for frames in updates:
                if job.trace and frames and frames[0].step == 0:
                    on_start(job.trace)
                if frames:
                    self._feed.frames(frames)
                if job.status != status:
                    status = job.status
                    self._feed.add(
                        "status", stage=status.stage, message=status.message, fraction=status.fraction
                    )
                self._changed.set()


def submit_on(service: Service, stage: Stage, request: Request, trace: Trace) -> Job:
    """On the model that made the trace. A file must not start a download or a load."""
    quantization, variant = trace.made_with.get("quantization"), Variant.of(trace.made_with)
    is_foreign = stage.origin in ("file", "demonstration") and trace in stage.traces
    if is_foreign and not service.describe(trace.model, quantization, variant=variant):
        raise PlaygroundError(f"Candidates and forks need {trace.model}. Load it under Model.")
    return service.submit(request, trace.model, quantization)


def _asked(trace: Trace) -> Any:
    said = heading(trace)
    return said["turns"], said["prompt"], trace.settings.get("canvas")
