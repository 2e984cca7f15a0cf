"""A request on its way through the server, as its caller sees it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import count
from threading import Event
from time import monotonic
from typing import Any

from playground.engines.base import Kind
from playground.engines.description import ModelDescription
from playground.errors import InternalError, PlaygroundError
from playground.frames import Frame
from playground.models.spec import ModelSpec
from playground.status import Status
from playground.traces.trace import Trace

_numbers = count()
# Callers are woken at least this often, so that they can notice a client that has left.
_HEARTBEAT = 0.25


class CancelledError(Exception):
    pass


class StopDownloadError(CancelledError):
    """The caller leaves, and wants the download that it was waiting for to end too."""

    def __init__(self, for_everyone: bool) -> None:
        self.for_everyone = for_everyone  # even if others are waiting for it


class TimedOutError(PlaygroundError):
    """The request has had all the time that the server allows."""


class NoGpuError(PlaygroundError):
    """The platform lends the request no GPU: none is free, or the visitor's quota is spent."""


class ReplicaLostError(InternalError):
    """The process that had the run has died, and no other can go on with it."""


class Job:
    """Frames are read from the run's own trace, so a slow reader holds up nobody and needs no buffer."""

    def __init__(self, kind: Kind, timeout: float | None = None) -> None:
        self.kind = kind
        self.number = next(_numbers)
        self.status = Status("queued", "Starting")
        self.model: ModelDescription | None = None  # once it is loaded
        self.spec: ModelSpec | None = None  # with the names that its caller may see
        self.defaults: Mapping[str, Any] = {}  # the server's own
        self.seconds = 0.0  # its share of the steps that it took part in
        self.on_cancel: Callable[[], object] = lambda: None  # for an executor that has to pass it on
        self._trace: Trace | None = None
        self.error: PlaygroundError | None = None
        self._cancelled = False
        self._leaving: Callable[[], CancelledError] = CancelledError
        self._created, self._timeout = monotonic(), timeout
        self._done = Event()
        self._wake: Callable[[], object] = lambda: None

    @property
    def trace(self) -> Trace | None:
        """Once the request has been checked."""
        return self._trace

    @trace.setter
    def trace(self, trace: Trace) -> None:
        if self.spec:
            trace.model = trace.made_with["name"] = self.spec.name
            trace.made_with["adapter"] = self.spec.adapter_names
        self._trace = trace

    @property
    def done(self) -> bool:
        return self._done.is_set()

    @property
    def age(self) -> float:
        return monotonic() - self._created

    @property
    def overdue(self) -> TimedOutError | None:
        """The error to end with, if the time ran out before the run did."""
        complete = self.trace is not None and self.trace.finish_reason in ("stop", "length")
        if self._timeout is None or self.age < self._timeout or complete:
            return None
        return TimedOutError(
            f"The request ran past the server's limit of {self._timeout:g} seconds. Ask for fewer steps."
        )

    @property
    def cancelled(self) -> bool:
        return self._cancelled or self.overdue is not None

    def cancel(self) -> None:
        """End the run after the step in progress."""
        self._cancelled = True
        self.on_cancel()

    def cancel_with_download(self, for_everyone: bool) -> None:
        """Also stop the download that it waits for. Without `for_everyone`, only if nobody else waits."""
        self._leaving = lambda: StopDownloadError(for_everyone)
        self.cancel()

    def meet(self, model: ModelDescription) -> None:
        """Take note of the loaded model, or refuse one of the other kind."""
        model = model.serving(self.defaults)
        model.info.check_makes(self.kind)
        self.model = model.named_as(self.spec) if self.spec else model

    def report(self, status: Status) -> None:
        if self.cancelled:
            raise self._leaving()
        self.status = status

    def notify(self) -> None:
        with suppress(RuntimeError):  # the reader's event loop has closed
            self._wake()

    def finish(self, error: PlaygroundError | None = None) -> None:
        self.error = error
        self._done.set()
        self.notify()

    def ends_within(self, seconds: float | None) -> bool:
        """Block until the end, or for that long. Unlike `wait`, it raises no error."""
        return self._done.wait(seconds)

    def wait(self) -> Trace | None:
        """Block until the end. There is no trace if the job ended before its run began."""
        self._done.wait()
        if self.error:
            raise self.error
        return self.trace

    async def updates(self, interval: float = 0) -> AsyncGenerator[list[Frame], None]:
        """The new frames, possibly none, at most once in `interval`. Closing this cancels the job."""
        try:
            async with aclosing(watch([self], interval)) as updates:
                async for [frames] in updates:
                    yield frames
        finally:
            if not self.done:
                self.cancel()


async def watch(jobs: Sequence[Job], interval: float = 0) -> AsyncGenerator[list[list[Frame]], None]:
    """Each job's new frames, from the first on, until all have ended or one has failed."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    for job in jobs:
        job._wake = lambda: loop.call_soon_threadsafe(changed.set)
    sent = [0] * len(jobs)
    while True:
        changed.clear()
        ended = [job for job in jobs if job.done]
        new = [job.trace.frames[start:] if job.trace else [] for job, start in zip(jobs, sent, strict=True)]
        sent = [start + len(frames) for start, frames in zip(sent, new, strict=True)]
        yield new
        # The caller hears of a timeout at once, though the step in progress has yet to end.
        errors = [job.error for job in ended] + [job.overdue for job in jobs if not job.done]
        if error := next(filter(None, errors), None):
            raise error
        if len(ended) == len(jobs):
            return
        await asyncio.sleep(interval)
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), _HEARTBEAT)
