"""Runs a sweep through the server's queue, one request at a time, so that others get their turn."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from playground.engines.base import KINDS, Kind
from playground.errors import PlaygroundError, QueueFullError
from playground.lab.sweep.plan import SweepPlan, Trial, kind_from_files
from playground.lab.sweep.results import Sweep
from playground.serving.jobs import Job
from playground.serving.service import Service, ShuttingDownError
from playground.settings.loading import AS_SERVED, Variant

# A server is shared, and its sweeps end with the caller's connection.
MAX_RUNS: dict[Kind, int] = {"text": 1000, "image": 200}
_POLL_SECONDS = 0.2


def offered_kind(service: Service, model: str) -> Kind | None:
    """The files of a model are looked at only if the caller may name it."""
    location = service.access.location(model)
    offered = next((kind for kind in KINDS if location in service.access.ids(kind).values()), None)
    return offered or (kind_from_files(location) if service.access.any_allowed else None)


class QueuedSweep:
    def __init__(self, service: Service, plan: SweepPlan, variant: Variant = AS_SERVED) -> None:
        self.sweep = Sweep(plan)
        self._service, self._variant = service, variant
        self._job: Job | None = None
        self._cancelled = False
        weights = list(plan.by_weights())
        for model, quantization in weights:
            if model:
                key = service.key(model, quantization, variant)
                service.access.check_allowed(key.location, key.options.quantization, plan.kind)
        self._groups = plan.by_weights([one for one in weights if service.describe(*one, plan.kind, variant)])

    def cancel(self) -> None:
        """End the sweep after the step in progress."""
        self._cancelled = True
        if self._job:
            self._job.cancel()

    async def updates(self) -> AsyncGenerator[Sweep, None]:
        """The sweep, whenever it may have changed, and last when it has ended. Closing this stops it."""
        try:
            for group in self._groups.values():
                for trial in group:
                    while not trial.ended and not self._cancelled:
                        async with aclosing(self._attempt(trial, group)) as attempt:
                            async for detail in attempt:
                                self.sweep.announce(trial, detail)
                                yield self.sweep
        finally:
            self.cancel()
            self.sweep.end()
        yield self.sweep

    async def _attempt(self, trial: Trial, group: list[Trial]) -> AsyncGenerator[str, None]:
        """Yields what the run is waiting for, if anything."""
        try:
            self._job = job = self._service.submit(trial.request, *trial.weights, self._variant)
        except QueueFullError:
            if self._job is None:  # a sweep that has not begun is turned away like any request
                raise
            yield "Waiting for room in the queue"
            await asyncio.sleep(_POLL_SECONDS)
            return
        except ShuttingDownError:
            self.cancel()
            return
        try:
            async with aclosing(job.updates()) as updates:
                async for _ in updates:
                    yield "" if job.status.stage == "running" else job.status.message
        except PlaygroundError as error:
            # A model that cannot be loaded is not tried again for each of its cells.
            for failed in group if job.model is None and not job.overdue else [trial]:
                if not failed.ended:
                    self.sweep.fail(failed, str(error))
            return
        if job.trace and job.trace.finish_reason in ("stop", "length"):
            await asyncio.to_thread(self.sweep.record, trial, job.trace, job.trace.frames[-1].elapsed)
        else:
            self.cancel()
