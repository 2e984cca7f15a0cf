"""The queue that the page, the routes and every sweep share, and the executor behind it."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from threading import Lock, Thread
from typing import Self

from playground import process
from playground.engines.base import Kind, Request
from playground.errors import PlaygroundError, QueueFullError, presentable
from playground.models.spec import ModelSpec
from playground.serving.executors.base import Executor
from playground.serving.executors.choice import executor_for, executor_for_a_sweep
from playground.serving.jobs import CancelledError, Job
from playground.serving.options import ServeOptions
from playground.serving.registry import Admitted
from playground.settings.caps import Caps

OnLoad = Callable[[ModelSpec], object]


class ShuttingDownError(PlaygroundError):
    def __init__(self, message: str = "The server is shutting down.", setting: str | None = None) -> None:
        super().__init__(message, setting)


class Service:
    """It runs whatever spec it is given. The registry has decided who may."""

    def __init__(self, options: ServeOptions, executor: Executor | None = None) -> None:
        process.prepare_for_models()
        self.options = options
        self.executor = executor or executor_for(options)
        self.caps = Caps(options.max_length, options.max_steps, options.text_defaults)
        self.on_finish: list[Callable[[Job], None]] = []  # told of each request that ends
        self._jobs: set[Job] = set()
        self._lock = Lock()
        self._closed = False

    @classmethod
    def for_a_sweep(cls, options: ServeOptions, batch: int | None) -> Self:
        """With at most `batch` runs in a pass."""
        process.prepare_for_models()
        return cls(options, executor_for_a_sweep(options, batch))

    @property
    def places(self) -> int:
        """How many passes can be computed at once."""
        replicas = self.executor.replicas
        return max(replicas.ready, 1) if replicas else 1

    @property
    def jobs(self) -> list[Job]:
        """The requests that are waiting or running."""
        with self._lock:
            return list(self._jobs)

    def load(
        self, model: Admitted, kind: Kind, timeout: float | None = None, on_load: OnLoad | None = None
    ) -> Job:
        """A job that ends once the model is loaded. Cancelling it does not stop the load."""
        return self._launch(Job(kind, timeout), model, None, on_load)

    def submit(
        self, model: Admitted, requests: Sequence[Request], on_load: OnLoad | None = None
    ) -> list[Job]:
        """Queue all of the requests, or none. What the model refuses is the job's error, before any pass."""
        jobs = [Job(request.kind, self.options.timeout) for request in requests]
        with self._lock:
            self.check_room(len(jobs))
            self._jobs.update(jobs)
        return [
            self._launch(job, model, request, on_load) for job, request in zip(jobs, requests, strict=True)
        ]

    def check_room(self, runs: int = 1) -> None:
        """Also for refusing a request before costly work on it."""
        places = self.options.max_queue
        if runs > places:
            raise PlaygroundError(f"This asks for {runs} runs, and the queue holds {places}.", "n")
        if self._closed:
            raise ShuttingDownError
        if len(self._jobs) + runs > places:
            raise QueueFullError(f"The queue is full, at {len(self._jobs)} requests. Try again shortly.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for job in self.jobs:
            job.cancel()
        self.executor.close()

    def _launch(self, job: Job, model: Admitted, request: Request | None, on_load: OnLoad | None) -> Job:
        # The caller's context goes along, since ZeroGPU reads from it whose quota to use.
        arguments = (self._run_to_the_end, job, model, request, on_load)
        Thread(target=copy_context().run, args=arguments, name="job", daemon=True).start()
        return job

    def _run_to_the_end(
        self, job: Job, model: Admitted, request: Request | None, on_load: OnLoad | None
    ) -> None:
        """Each job waits on a thread of its own; the executor computes."""
        failure = None
        try:
            self._carry_out(job, model, request)
        except CancelledError:
            pass
        except Exception as error:
            failure = presentable(error, "The request")
        job.error = failure or job.overdue
        with self._lock:
            self._jobs.discard(job)
        try:
            if on_load and job.spec and job.model:
                on_load(job.spec)
            for listener in self.on_finish if request else ():
                listener(job)
        finally:
            job.finish(job.error)

    def _carry_out(self, job: Job, model: Admitted, request: Request | None) -> None:
        job.spec = model if isinstance(model, ModelSpec) else model(job.report)
        job.defaults = self.caps.defaults
        shared = job.spec.anonymous()  # all callers share the engine, so its messages have only labels
        if request is None:
            job.meet(self.executor.load(shared, job.report))
        else:
            self.executor.run(shared, replace(request, caps=self.caps), job, job.report)
