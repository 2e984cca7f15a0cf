"""What one press of a button brings into a player: a load, one or more runs, and a closing message."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from playground.engines.base import ForkRequest, Request
from playground.errors import PlaygroundError
from playground.lab.advice import advise
from playground.lab.comparison import Comparison
from playground.serving.backend import Backend
from playground.serving.jobs import Job
from playground.serving.registry import ModelChoice
from playground.settings.loading import Edition
from playground.traces.feed import Feed, given_text, heading
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.trace import Trace
from playground.ui.screen import Screen
from playground.ui.visitors import caller, visitor

# Gradio's cost is by the message, so frames that come faster than this travel together.
BATCH_SECONDS = 0.06


class _StoppedError(Exception):
    pass


class Show:
    """The player keeps what it was showing until the first frame of a new run comes."""

    def __init__(self, backend: Backend, keeper: Keeper, screen: Screen) -> None:
        self._backend, self._keeper, self.screen = backend, keeper, screen
        self._visitor, self._feed, self._changed = visitor(), Feed(), asyncio.Event()
        self._adopt: Callable[[Job], Job]
        self._kept: list[Awaitable[str]] = []

    async def stream(self, script: Callable[["Show"], Awaitable[str]]) -> AsyncGenerator[str, None]:
        """The feed, each time that it may have grown. The script returns the closing message."""
        async with self.screen.running.turn() as self._adopt:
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
            self.screen.put([left, trace] if left else [trace])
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
        return await self.run(submit_on(self._backend, self.screen, request, parent), parent=(parent, step))

    async def generate(self, job: Job, on_start: Callable[[Job], object] = lambda job: None) -> str:
        """A new run, with advice on it. If it repeats an opened one, this says whether the two agree."""
        opened = self.screen.to_repeat
        trace = await self.run(job, on_start)
        if opened is None or _asked(opened) != _asked(trace):
            self._advise(trace)
            return ""
        for edit in opened.edits:
            step, settings = min(edit.pop("step"), len(trace.frames) - 1), {"seed": edit.pop("seed", None)}
            trace = await self.fork(trace, step, settings=settings, **edit)
        if not opened.edits:
            self._advise(trace)
        if (first := await asyncio.to_thread(lambda: Comparison(opened, trace).first_difference)) is None:
            return "Every step matches the recording."
        return f"It first differs from the recording at step {first}."

    def _advise(self, trace: Trace) -> None:
        self.screen.advice = advice = next(iter(advise(trace, self._backend.caps)), None)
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


def submit_on(backend: Backend, screen: Screen, request: Request, trace: Trace) -> Job:
    """On the model that made the trace. A file must not start a download or a load."""
    made_with = trace.made_with
    choice = ModelChoice(trace.model, made_with.get("quantization"), edition=Edition.of(made_with))
    is_foreign = screen.origin in ("file", "demonstration") and trace in screen.traces
    if is_foreign and not backend.describe(caller(), choice):
        raise PlaygroundError(f"Candidates and forks need {trace.model}. Load it under Model.")
    return backend.submit(caller(), request, choice)


def _asked(trace: Trace) -> Any:
    said = heading(trace)
    return said["turns"], said["prompt"], given_text(trace)
