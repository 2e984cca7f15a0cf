"""A request on its way through the server, as its caller sees it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from itertools import count
from threading import Event
from typing import Any

from playground.engines.base import Engine, Kind
from playground.errors import PlaygroundError
from playground.frames import Frame, Trace
from playground.status import Status

_numbers = count()
# Callers are woken at least this often, so that they can notice a client that has left.
_HEARTBEAT = 0.25


class CancelledError(Exception):
    pass


class Job:
    """Frames are read from the run's own trace, so a slow reader holds up nobody and needs no buffer."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.number = next(_numbers)
        self.status = Status("queued", "Starting")
        self.engine: Engine[Any] | None = None  # once the model is loaded
        self.trace: Trace | None = None  # once the request has been checked
        self.error: PlaygroundError | None = None
        self.cancelled = False
        self._done = Event()
        self._wake: Callable[[], object] = lambda: None

    @property
    def done(self) -> bool:
        return self._done.is_set()

    def cancel(self) -> None:
        """End the run after the step in progress."""
        self.cancelled = True

    def report(self, status: Status) -> None:
        if self.cancelled:
            raise CancelledError
        self.status = status

    def notify(self) -> None:
        with suppress(RuntimeError):  # the reader's event loop has closed
            self._wake()

    def finish(self, error: PlaygroundError | None = None) -> None:
        self.error = error
        self._done.set()
        self.notify()

    def wait(self) -> Trace | None:
        """Block until the end. There is no trace if the job ended before its run began."""
        self._done.wait()
        if self.error:
            raise self.error
        return self.trace

    async def updates(self, interval: float = 0) -> AsyncGenerator[list[Frame], None]:
        """The new frames, possibly none, at most once in `interval`. Closing this cancels the job."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(changed.set)
        sent, done = 0, False
        try:
            while not done:
                changed.clear()
                done = self.done
                frames = self.trace.frames[sent:] if self.trace else []
                sent += len(frames)
                yield frames
                if not done:
                    await asyncio.sleep(interval)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), _HEARTBEAT)
        finally:
            if not done:
                self.cancel()
        if self.error:
            raise self.error
