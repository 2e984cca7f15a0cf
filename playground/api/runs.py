"""The runs of one HTTP request, from the queue to the reply. They end when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from itertools import zip_longest

from fastapi import Request as HttpRequest

from playground.api.errors import NotReadyError
from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import HubBusyError, InternalError, ModelUnavailableError, PlaygroundError
from playground.frames import Frame
from playground.serving.backend import Backend
from playground.serving.jobs import Job, watch
from playground.serving.registry import ModelChoice, UnknownModelError, caller_of
from playground.serving.service import ShuttingDownError
from playground.traces.trace import Trace


class Runs:
    """Make one with `await Runs.begin(...)`. Then await `finish()`, or read `frames()` in an EventStream."""

    def __init__(self, backend: Backend, http: HttpRequest, choice: ModelChoice, jobs: list[Job]) -> None:
        self._backend, self._http, self._choice, self._jobs = backend, http, choice, jobs

    @classmethod
    async def begin(
        cls, backend: Backend, http: HttpRequest, choice: ModelChoice, requests: Sequence[Request]
    ) -> "Runs":
        """Queue the requests and wait until they are checked, so that bad input gets its status code."""
        runs = cls(backend, http, choice, backend.submit_all(caller_of(http.scope), requests, choice))
        with runs._attended():
            async with aclosing(runs._updates()) as updates:
                async for _ in updates:
                    if all(job.trace for job in runs._jobs):
                        break
        return runs

    @classmethod
    async def describe(cls, backend: Backend, http: HttpRequest, choice: ModelChoice) -> ModelDescription:
        """The loaded model, for a request that cannot be put together without its defaults."""
        if model := backend.describe(caller_of(http.scope), choice):
            return model
        job = backend.load(caller_of(http.scope), choice, backend.options.timeout)
        await cls(backend, http, choice, [job])._wait()
        assert job.model
        return job.model

    @property
    def traces(self) -> list[Trace]:
        return [job.trace for job in self._jobs if job.trace]

    @property
    def model(self) -> str:
        """The model's public id."""
        return self._backend.registry.public_id(self._choice.name or self.traces[0].model)

    def cancel(self) -> None:
        for job in self._jobs:
            job.cancel()

    async def finish(self) -> list[Trace]:
        await self._wait()
        return self.traces

    async def frames(self) -> AsyncGenerator[tuple[int, Frame] | None, None]:
        """Each frame with its run's index, from step 0 on. None marks a moment with nothing new."""
        async with aclosing(self._updates()) as updates:
            async for new in updates:
                if not any(new):
                    yield None
                for turn in zip_longest(*new):
                    for index, frame in enumerate(turn):
                        if frame:
                            yield index, frame

    async def _wait(self) -> None:
        with self._attended():
            async for _ in self._updates():
                pass

    async def _updates(self) -> AsyncGenerator[list[list[Frame]], None]:
        try:
            async with aclosing(watch(self._jobs)) as updates:
                async for new in updates:
                    yield new
        except PlaygroundError as error:
            self.cancel()
            raise self._for_client(error) from None
        for job in self._jobs:
            if job.trace.finish_reason == "cancelled" if job.trace else job.cancelled:
                raise ShuttingDownError  # or the client has left, and reads nothing

    def _for_client(self, error: PlaygroundError) -> PlaygroundError:
        kind = type(error)
        if error.setting == "model" and not any(job.model for job in self._jobs):
            name = self._choice.name
            if (
                not name
                or self._backend.registry.find_served(name, self._choice.kind)
                or isinstance(error, HubBusyError)
            ):
                kind = NotReadyError
            elif isinstance(error, ModelUnavailableError):
                kind = UnknownModelError
        elif kind is PlaygroundError and error.setting is None and len(self.traces) == len(self._jobs):
            kind = InternalError  # the request passed its checks, so a step that fails is no fault of it
        return kind(str(error), error.setting)

    @contextmanager
    def _attended(self) -> Iterator[None]:
        """The server does not interrupt a route whose client has left, so this listens for it."""

        async def listen() -> None:
            while (await self._http.receive())["type"] != "http.disconnect":
                pass
            self.cancel()

        listening = asyncio.create_task(listen())
        try:
            yield
        except BaseException:
            self.cancel()
            raise
        finally:
            listening.cancel()
