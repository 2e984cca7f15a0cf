"""One run, as the server follows it from replica to replica."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from threading import Thread
from time import sleep
from typing import Any

from ray.exceptions import RayActorError

from playground.engines.base import DecisionRequest, ForkRequest, InspectionRequest, Request, StudyRequest
from playground.models.spec import ModelSpec
from playground.serving.executors import relay
from playground.serving.executors.replicas.deployment import Deployment
from playground.serving.executors.replicas.updates import Update
from playground.serving.jobs import Job, ReplicaLostError
from playground.status import Progress, Status
from playground.traces.trace import Trace

_MOST_LOSSES = 3  # the run itself may be what kills them
_POLL_SECONDS = 0.25
_MOVING = Status("queued", "Its replica stopped. Waiting for another")


class RemoteRun:
    def __init__(
        self, deployment: Deployment, spec: ModelSpec, request: Request, job: Job, progress: Progress
    ) -> None:
        self._deployment, self._spec, self._request = deployment, spec, request
        self._job, self._progress = job, progress

    def messages(self) -> Generator[relay.RunEvent, None, None]:
        """As if from one replica: what a second one repeats is left out."""
        request, lost = self._request, set[str | None]()
        while len(lost) < _MOST_LOSSES:
            try:
                yield from self._from_one_replica(request)
                return
            except RayActorError as death:
                lost.add(death.actor_id)  # Serve may try a dead replica again before it hears of the death
            if self._job.trace and self._job.trace.finish_reason:
                return
            request = self._continuation()
            self._progress(_MOVING)
            sleep(_POLL_SECONDS)
        raise ReplicaLostError(f"{_MOST_LOSSES} replicas stopped during this run, so it was given up.")

    def _continuation(self) -> Request:
        """The request that takes the run on from the last frame that has arrived."""
        request, trace, model = self._request, self._job.trace, self._job.model
        if trace is None or isinstance(request, InspectionRequest | DecisionRequest | StudyRequest):
            return request
        if isinstance(request, ForkRequest):
            if trace.usage.forward_passes <= request.parent.frames[request.step].delta.forward_passes:
                return request  # its edits may be yet to come
        elif len(trace.frames) == 1 or trace.settings.get("revise"):
            return replace(request, settings={**request.settings, "seed": trace.settings.get("seed")})
        if model and model.can_replay:
            last = len(trace.frames) - 1
            fork = ForkRequest(parent=trace, step=last, caps=request.caps, alternatives=request.alternatives)
            return replace(fork, keeps_candidates=request.keeps_candidates)
        cause = f"runs of {trace.model} cannot be resumed"
        raise ReplicaLostError(f"The replica stopped during this run, and {cause}. Send it again.")

    def _from_one_replica(self, request: Request) -> Generator[relay.RunEvent, None, None]:
        spent = self._job.seconds
        with closing(self._updates(request)) as updates:
            for update in updates:
                self._job.seconds = spent + update.seconds
                for message in update.messages:
                    if not (isinstance(message, Trace) and self._job.trace):
                        yield self._without_repeats(message)
                self._progress(update.status)

    def _without_repeats(self, message: relay.RunEvent) -> relay.RunEvent:
        if not (isinstance(message, relay.StepResult) and self._job.trace):
            return message
        frames, looked = len(self._job.trace.frames), {look.step for look in relay.looks_of(self._request)}
        deltas = [delta for delta in message.deltas if delta.step >= frames]
        looks = [look for look in message.looks if look.step not in looked]
        return relay.StepResult(deltas, looks, message.finish_reason)

    def _updates(self, request: Request) -> Generator[Update, None, None]:
        """They end with the run, or once the job is cancelled."""
        response: Any = self._deployment.handle.options(stream=True).run.remote(self._spec, request)
        arrived: SimpleQueue[Update | BaseException | None] = SimpleQueue()

        def receive() -> None:  # on a thread, since Serve's wait cannot be interrupted
            try:
                for update in response:
                    arrived.put(update)
            except BaseException as error:
                arrived.put(error)

        Thread(target=receive, name="receive", daemon=True).start()
        self._job.on_cancel = lambda: arrived.put(None)
        ended = False
        try:
            while not (ended or self._job.cancelled):
                self._deployment.check_alive()
                with suppress(Empty):
                    item = arrived.get(timeout=_POLL_SECONDS)
                    if isinstance(item, BaseException):
                        raise item
                    if item:
                        ended = item.is_last
                        yield item
        finally:
            if not ended:
                with suppress(Exception):  # it raises whatever kept the call from reaching a replica
                    response.cancel()
