"""One job at a time, for each part of an open page."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from playground.serving.jobs import Job


class Latest:
    """A new job cancels the one before and waits until that one has ended."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self._turn = asyncio.Lock()
        self._cancellations = 0
        self._turns = 0  # the one in progress, and those that wait

    @property
    def busy(self) -> bool:
        return self._turns > 0

    def cancel(self) -> None:
        self._cancellations += 1
        if self.job:
            self.job.cancel()

    async def end(self) -> None:
        self.cancel()
        async with self._turn:
            pass

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Callable[[Job], Job]]:
        """A turn may run several jobs in a row. Pass each through `adopt`, so that it can be cancelled."""
        self.cancel()
        cancellations = self._cancellations

        def adopt(job: Job) -> Job:
            self.job = job
            if cancellations != self._cancellations:  # stopped or replaced before it began
                job.cancel()
            return job

        self._turns += 1
        try:
            async with self._turn:
                try:
                    yield adopt
                finally:
                    if self.job:
                        self.job.cancel()
                    self.job = None
        finally:
            self._turns -= 1
