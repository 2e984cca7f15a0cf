"""The replicas as an executor."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from time import sleep
from typing import TYPE_CHECKING, cast

from ray.exceptions import RayActorError, RayError

from playground.engines.base import Kind, Request
from playground.engines.description import ModelDescription
from playground.models.spec import ModelSpec
from playground.serving.background import BackgroundWork
from playground.serving.executors import relay
from playground.serving.executors.base import Executor, ReplicaCount
from playground.serving.executors.replicas.deployment import Deployment
from playground.serving.executors.replicas.remote_run import RemoteRun
from playground.serving.executors.replicas.replica import Models, Orders
from playground.serving.executors.replicas.rules import Rules
from playground.serving.jobs import Job, ReplicaLostError
from playground.serving.options import ServeOptions
from playground.status import Progress, Status, ignore_progress

if TYPE_CHECKING:
    from playground.models.outlook import Outlook

_POLL_SECONDS = 0.1
_OUTLOOK_SECONDS = 2.0
_LIVE_SECONDS = 0.02
_UNWATCHED_SECONDS = 2.0  # a lost replica then costs its runs at most this much work


class ReplicaExecutor(Executor):
    """Every replica loads each model that is asked for, so any of them can take any run."""

    def __init__(self, options: ServeOptions, batch: int | None = None, watched: bool = True) -> None:
        """`batch` is the most runs that may share a pass. Frames that nobody watches are sent in bulk."""
        self._rules = Rules.of_this_process()
        orders = Orders(
            device=options.device,
            budget=options.memory_budget,
            cooldown=options.cooldown,
            batch=batch,
            interval=_LIVE_SECONDS if watched else _UNWATCHED_SECONDS,
            rules=self._rules,
            folder=Path.cwd(),
        )
        self._deployment = Deployment(options.ray_address, options.replicas, orders)
        self._models: Models = {}
        self._loads: dict[ModelSpec, BackgroundWork[ModelDescription]] = {}
        self._lock = Lock()

    @property
    def replicas(self) -> ReplicaCount:
        return self._deployment.count

    def prepare(self, spec: ModelSpec) -> None:
        self._deployment.wait_for_start(ignore_progress)
        _raise_any_failure(self._deployment.ask_all("prepare", spec, seconds=None))

    def load(self, spec: ModelSpec, progress: Progress) -> ModelDescription:
        self._deployment.wait_for_start(progress)
        with self._lock:
            if model := self._models.get(spec):
                return model
            work = self._loads.get(spec)
            if work is None or work.failed or work.result:
                work = self._loads[spec] = BackgroundWork(
                    f"Loading {spec.label}", lambda progress: self._load_everywhere(spec, progress)
                )
        return work.wait(progress)

    def loaded(self) -> Models:
        return self._models

    def outlook(self, spec: ModelSpec, kind: Kind, budget: int | None) -> "Outlook":
        if self.replicas.ready:
            with suppress(TimeoutError, RayError):
                asked = self._deployment.handle.outlook.remote(spec, kind)
                return cast("Outlook", asked.result(timeout_s=_OUTLOOK_SECONDS))
        # Only a replica knows how much room it has.
        return replace(super().outlook(spec, kind, budget), fits=None, fits_with=None)

    def run(self, spec: ModelSpec, request: Request, job: Job, progress: Progress) -> None:
        self._rules.check_sent(request.settings.get("rule", "off"))
        job.meet(self.load(spec, progress))
        self._deployment.note_model_in_use(spec)
        relay.deliver(RemoteRun(self._deployment, spec, request, job, progress).messages(), request, job)

    def close(self) -> None:
        self._deployment.close()

    def _load_everywhere(self, spec: ModelSpec, progress: Progress) -> ModelDescription:
        try:
            self._models = models = self._wait_for_all(spec, progress)
        except BaseException:
            self._deployment.ask_all("abandon_load", spec)
            raise
        self._deployment.note_model_in_use(spec)
        return models[spec]

    def _wait_for_all(self, spec: ModelSpec, progress: Progress) -> Models:
        """The models that the replicas hold, once each holds this one."""
        lost: set[str | None] = set()
        while len(lost) <= self.replicas.wanted:
            self._deployment.check_alive()
            answers = self._deployment.ask_all("load", spec)
            _raise_any_failure(answers)
            lost |= {answer.actor_id for answer in answers if isinstance(answer, RayActorError)}
            alive = [answer for answer in answers if not isinstance(answer, RayActorError)]
            if alive and all(isinstance(answer, dict) for answer in alive):
                return {spec: model for models in alive for spec, model in models.items()}
            # On one machine, one of them downloads and the others wait for its files.
            busy = [answer for answer in alive if isinstance(answer, Status) and answer.stage != "queued"]
            usual = Status("loading", f"Loading {spec.label}")
            progress(max(busy, key=lambda status: status.fraction or 0, default=usual))
            sleep(_POLL_SECONDS)
        cure = "They may lack the memory for it: try quantization, or fewer replicas"
        raise ReplicaLostError(f"Replicas keep stopping as they load {spec.label}. {cure}.")


def _raise_any_failure(answers: list[object]) -> None:
    for answer in answers:
        if isinstance(answer, relay.Failure):
            raise answer.error
        if isinstance(answer, Exception) and not isinstance(answer, RayActorError | TimeoutError):
            raise answer
