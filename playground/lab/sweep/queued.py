"""Runs a sweep through the server's queue, one request a replica at a time, so that others get their turn."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from playground.engines.base import KINDS, Kind
from playground.errors import PlaygroundError, QueueFullError
from playground.lab.sweep.plan import SweepPlan, Trial, kind_from_files
from playground.lab.sweep.results import Sweep
from playground.serving.jobs import Job, watch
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
        self._going: dict[Job, Trial] = {}
        self._begun = self._cancelled = False
        weights = list(plan.by_weights())
        for model, quantization in weights:
            if model:
                key = service.key(model, quantization, variant)
                service.access.check_allowed(key.location, key.options.quantization, plan.kind)
        self._groups = plan.by_weights([one for one in weights if service.describe(*one, plan.kind, variant)])

    def cancel(self) -> None:
        """End the sweep after the step in progress."""
        self._cancelled = True
        for job in list(self._going):
            job.cancel()

    async def updates(self) -> AsyncGenerator[Sweep, None]:
        """The sweep, whenever it may have changed, and last when it has ended. Closing this stops it."""
        try:
            for group in self._groups.values():
                waiting = deque(group)
                while (waiting or self._going) and not self._cancelled:
                    self._submit_from(waiting)
                    if self._going:
                        async with aclosing(self._until_one_ends()) as changes:
                            async for _ in changes:
                                yield self.sweep
                        await self._settle(group)
                    elif waiting and not self._cancelled:
                        self.sweep.announce(waiting[0], "Waiting for room in the queue")
                        yield self.sweep
                        await asyncio.sleep(_POLL_SECONDS)
        finally:
            self.cancel()
            self.sweep.end()
        yield self.sweep

    def _submit_from(self, waiting: deque[Trial]) -> None:
        try:
            while waiting and len(self._going) < self._service.places:
                if not (trial := waiting[0]).ended:
                    self._going[self._service.submit(trial.request, *trial.weights, self._variant)] = trial
                    self._begun = True
                waiting.popleft()
        except QueueFullError:
            if not self._begun:  # such a sweep is turned away like any request
                raise
        except ShuttingDownError:
            self.cancel()

    async def _until_one_ends(self) -> AsyncGenerator[None, None]:
        jobs = list(self._going)
        with suppress(PlaygroundError):  # the job keeps it
            async with aclosing(watch(jobs)) as changes:
                async for _ in changes:
                    status = jobs[0].status
                    detail = "" if status.stage == "running" else status.message
                    self.sweep.announce(self._going[jobs[0]], detail)
                    yield
                    if any(job.done for job in jobs):
                        return

    async def _settle(self, group: list[Trial]) -> None:
        for job in [job for job in self._going if job.done or job.overdue]:
            trial, error = self._going.pop(job), job.error or job.overdue
            if error:
                # A model that cannot be loaded is not tried again for each of its cells.
                for failed in group if job.model is None and not job.overdue else [trial]:
                    if not (failed.ended or failed in self._going.values()):
                        self.sweep.fail(failed, str(error))
            elif job.trace and job.trace.finish_reason in ("stop", "length"):
                await asyncio.to_thread(self.sweep.record, trial, job.trace, job.trace.frames[-1].elapsed)
            else:
                self.cancel()
