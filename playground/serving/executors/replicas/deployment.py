"""The replicas as one Serve deployment. Serve places them, routes to them and replaces those that die."""

import logging
from concurrent.futures import Future, wait
from threading import Event, Thread
from time import monotonic
from typing import Any
from uuid import uuid4

import ray
from ray import serve
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from playground.errors import PlaygroundError, presentable
from playground.models.spec import ModelSpec
from playground.serving.executors.base import ReplicaCount
from playground.serving.executors.replicas import cluster
from playground.serving.executors.replicas.owner import Owner
from playground.serving.executors.replicas.placement import Placement
from playground.serving.executors.replicas.replica import Orders, Replica
from playground.serving.jobs import ReplicaLostError
from playground.status import Progress, Status

log = logging.getLogger(__name__)

_COUNT_SECONDS = 0.5
_ANSWER_SECONDS = 5.0
_STRAGGLER_SECONDS = 60.0  # after this, work begins with the replicas that have started
_PATIENCE_SECONDS = 300.0  # for a replica to start and load its model, while none is running
_UNLIMITED = 100_000  # the service's queue is the limit, and a replica's own scheduler forms its batches


class Deployment:
    """It starts in the background, so that the page is up first."""

    handle: DeploymentHandle[Any]  # once it has started

    def __init__(self, address: str | None, replicas: int | None, orders: Orders) -> None:
        self.count = ReplicaCount(0, replicas or 0)
        self._name, self._address, self._orders = f"playground-{uuid4().hex[:8]}", address, orders
        self._started: Future[None] = Future()
        self._model_in_use: ModelSpec | None = None
        self._last_seen = monotonic()
        self._closing = Event()
        self._thread = Thread(target=self._keep, name="replicas", daemon=True)
        self._thread.start()

    def wait_for_start(self, progress: Progress) -> None:
        while not wait([self._started], timeout=0.1).done:
            ready, wanted = self.count
            progress(
                Status("loading", "Starting the replicas" + (f": {ready} of {wanted}" if wanted else ""))
            )
        if error := self._started.exception():
            raise presentable(error, "")

    def check_alive(self) -> None:
        if self._closing.is_set():
            raise ReplicaLostError("The replicas have stopped. The server's log has the cause.")
        if monotonic() - self._last_seen > _PATIENCE_SECONDS:
            raise ReplicaLostError(f"No replica has been running for {_PATIENCE_SECONDS:.0f} seconds.")

    def ask_all(self, method: str, *arguments: Any, seconds: float | None = _ANSWER_SECONDS) -> list[Any]:
        """Each replica's answer, or the exception that came in its place."""
        try:
            asked = self.handle.broadcast(method, *arguments)
            return asked.results(timeout_s=seconds, return_exceptions=True)
        except (TimeoutError, RayServeException):  # none is running
            return []

    def note_model_in_use(self, spec: ModelSpec) -> None:
        """A replica that replaces another loads this one first."""
        if spec != self._model_in_use:
            self._model_in_use = spec
            self._owner.note_model_in_use.remote(spec)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep(self) -> None:
        failure: PlaygroundError = ReplicaLostError("The replicas were shut down as they started.")
        try:
            with cluster.connected(self._address, self.count.wanted, self._orders.device) as placement:
                self.count = ReplicaCount(0, placement.replicas)
                self._deploy(placement)
                try:
                    self._keep_count()
                finally:
                    self._closing.set()
                    self.handle.shutdown()
                    serve.delete(self._name)
        except Exception as error:
            failure = presentable(error, "Running the replicas")
        self._closing.set()
        self.count = self.count._replace(ready=0)
        if not self._started.done():
            self._started.set_exception(failure)

    def _deploy(self, placement: Placement) -> None:
        self._owner: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Owner).remote()
        replicas = serve.deployment(
            Replica,
            num_replicas=placement.replicas,
            ray_actor_options={"num_gpus": placement.cards, "num_cpus": placement.cores},
            max_ongoing_requests=_UNLIMITED,
            health_check_period_s=1,
            health_check_timeout_s=15,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=5,
            logging_config=cluster.SERVE_LOGGING,
        )
        application = replicas.bind(self._orders, placement, self._owner)
        target = serve.RunTarget(application, self._name, route_prefix=None)
        [self.handle] = serve.run_many([target], wait_for_applications_running=False)

    def _keep_count(self) -> None:
        deployed = monotonic()
        while not self._closing.wait(_COUNT_SECONDS):
            ready, wanted = self._running(), self.count.wanted
            if self._started.done() and ready != self.count.ready:
                log.warning("%d of %d replicas are running", ready, wanted)
            self.count = ReplicaCount(ready, wanted)
            if ready:
                self._last_seen = monotonic()
            if not self._started.done():
                self.check_alive()
                if ready == wanted or (ready and monotonic() - deployed > _STRAGGLER_SECONDS):
                    self._started.set_result(None)

    def _running(self) -> int:
        application = serve.status().applications[self._name]
        [own] = application.deployments.values()
        if application.status == "DEPLOY_FAILED":
            log.error("%s", own.message)
            cure = "Each machine needs the same version of this package. The log has Ray's reason"
            raise PlaygroundError(f"The replicas did not start. {cure}.", "replicas")
        return int(own.replica_states.get("RUNNING", 0))  # type: ignore[call-overload]
