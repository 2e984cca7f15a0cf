"""What the server keeps for one open page."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from playground.serving.jobs import Job


class Latest:
    """One job at a time: a new one cancels the one before and waits until it has had its last word."""

    def __init__(self) -> None:
        self._job: Job | None = None
        self._turn = asyncio.Lock()
        self._cancellations = 0

    @property
    def busy(self) -> bool:
        return self._turn.locked()

    def cancel(self) -> None:
        self._cancellations += 1
        if self._job:
            self._job.cancel()

    async def end(self) -> None:
        self.cancel()
        async with self._turn:
            pass

    @asynccontextmanager
    async def replace(self, start: Callable[[], Job]) -> AsyncIterator[Job]:
        self.cancel()
        cancellations = self._cancellations
        async with self._turn:
            self._job = job = start()
            if cancellations != self._cancellations:  # stopped or replaced while it waited
                job.cancel()
            try:
                yield job
            finally:
                job.cancel()
                self._job = None
