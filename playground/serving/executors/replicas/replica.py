"""What runs in each replica's process."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray import serve
from ray.exceptions import RayActorError

from playground import process
from playground.engines.base import Kind, Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError, presentable
from playground.models.spec import ModelSpec
from playground.serving.executors import relay
from playground.serving.executors.local.executor import LocalExecutor
from playground.serving.executors.replicas.cluster import keep_replica_to_loopback
from playground.serving.executors.replicas.placement import Placement
from playground.serving.executors.replicas.rules import Rules
from playground.serving.executors.replicas.updates import Update, UpdateCollector
from playground.serving.jobs import CancelledError, Job
from playground.status import Status, ignore_progress, log_to_stderr

Models = dict[ModelSpec, ModelDescription]


class Orders(NamedTuple):
    """How every replica is to work."""

    device: str
    budget: int | None
    cooldown: float
    batch: int | None
    interval: float  # seconds; the steps of a run within this time share a message
    rules: Rules
    folder: Path  # the server's, to which relative paths refer


class Replica:
    """Its methods only wait: the local executor's own threads load and compute."""

    def __init__(self, orders: Orders, placement: Placement, owner: Any) -> None:
        keep_replica_to_loopback()
        process.prepare_for_models()
        log_to_stderr()  # which Ray passes on to the server
        application = serve.get_replica_context().app_name
        Thread(target=_leave_with, args=(owner, application), name="owner", daemon=True).start()
        self._interval, self._budget = orders.interval, orders.budget
        self._loads: dict[ModelSpec, Job] = {}
        self._failure: relay.Failure | None = None
        with suppress(FileNotFoundError):
            os.chdir(orders.folder)
        try:
            self._take_share(orders.device, placement)
            orders.rules.register()
        except Exception as error:  # raised from here, it would reach the user inside Ray's traceback
            self._failure = relay.Failure(presentable(error, "Starting a replica"))
        self._local = LocalExecutor(self._budget, orders.cooldown, orders.batch)
        # Serve sends it no run before this ends, so no run waits for a replacement that is still loading.
        if spec := ray.get(owner.model_in_use.remote()):
            with suppress(PlaygroundError):
                self._local.load(spec, ignore_progress)

    async def prepare(self, spec: ModelSpec) -> relay.Failure | None:
        try:
            await asyncio.to_thread(self._local.prepare, spec)
        except Exception as error:
            return relay.Failure(presentable(error, f"Fetching {spec.label}"))
        return None

    async def load(self, spec: ModelSpec) -> Status | Models | relay.Failure:
        """Begin to load the model, or say how far that has come. Once it is loaded, list all that are."""
        if self._failure:
            return self._failure
        if spec in (models := self._local.loaded()):
            self._loads.pop(spec, None)
            return models
        job = self._loads.get(spec)
        if job is None or (job.done and not job.error):
            job = self._loads[spec] = _launch(Job("text"), lambda job: self._local.load(spec, job.report))
        return relay.Failure(job.error) if job.error else job.status

    async def abandon_load(self, spec: ModelSpec) -> None:
        """A download stops, and a failure is forgotten, so that the next load tries again."""
        if job := self._loads.pop(spec, None):
            job.cancel_with_download(for_everyone=True)

    async def outlook(self, spec: ModelSpec, kind: Kind) -> object:
        return await asyncio.to_thread(self._local.outlook, spec, kind, self._budget)

    async def run(self, spec: ModelSpec, request: Request) -> AsyncIterator[Update]:
        """Cancelling the call ends the run after the step in progress."""
        job = _launch(Job(request.kind), lambda job: self._local.run(spec, request, job, job.report))
        updates, sent_at = UpdateCollector(job, request), monotonic()
        with suppress(PlaygroundError):  # the last update carries it
            async with aclosing(job.updates()) as changes:
                async for _ in changes:
                    if monotonic() - sent_at >= self._interval and (update := updates.take()):
                        sent_at = monotonic()
                        yield update
                        if update.is_last:
                            return
        if last := updates.take():
            yield last

    def _take_share(self, device: str, placement: Placement) -> None:
        os.environ["OMP_NUM_THREADS"] = str(placement.threads)  # Ray has set it to its own count
        import torch

        from playground.devices import hardware

        torch.set_num_threads(placement.threads)
        if placement.sharing > 1 and not self._budget:
            self._budget = hardware.memory_budget(hardware.pick_device(device)) // placement.sharing


def _launch(job: Job, work: Callable[[Job], object]) -> Job:
    def to_the_end() -> None:
        failure = None
        try:
            work(job)
        except CancelledError:
            pass
        except Exception as error:
            failure = presentable(error, "The request")
        job.finish(failure)

    Thread(target=to_the_end, name="job", daemon=True).start()
    return job


def _leave_with(owner: Any, application: str) -> None:
    """A server that was killed must not keep the cards of a cluster that it had joined."""
    with suppress(RayActorError):
        ray.get(owner.wait_for_end.remote())
    serve.delete(application, _blocking=False)
