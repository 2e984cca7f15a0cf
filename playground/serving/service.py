"""What the page and the API share: the models on offer, the pool, and one queue."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, replace
from threading import Lock, Thread
from typing import Any

from playground import catalog, engines
from playground.engines.base import Engine, Kind, Request, Run
from playground.engines.loading.heap import share_one_heap
from playground.errors import PlaygroundError, QueueFullError, presentable
from playground.serving.access import ServedModels, is_path
from playground.serving.jobs import CancelledError, Job
from playground.serving.limits import Caps
from playground.serving.options import ServeOptions
from playground.serving.pool import BackgroundWork, Pool
from playground.serving.scheduler import Scheduler
from playground.status import Progress, Status

log = logging.getLogger(__name__)


class DefaultModel:
    """The model for requests that name none. It is chosen on first need, and again after a failure."""

    def __init__(self, named: str | None, fetch: Callable[[Progress], catalog.Default]) -> None:
        self._named = catalog.Default(named) if named else None
        self._fetch = fetch
        self._choosing: BackgroundWork[catalog.Default] | None = None
        self._lock = Lock()

    @property
    def chosen(self) -> catalog.Default | None:
        return self._named or (self._choosing.result if self._choosing else None)

    def wait(self, progress: Progress) -> str:
        if self._named:
            return self._named.name
        with self._lock:
            if self._choosing is None or self._choosing.failed:
                self._choosing = BackgroundWork("Choosing a model for this machine", self._fetch)
            choosing = self._choosing
        return choosing.wait(progress).name


class ShuttingDownError(PlaygroundError):
    def __init__(self, message: str = "The server is shutting down.", setting: str | None = None) -> None:
        super().__init__(message, setting)


class Service:
    """Callers on other machines get the served models alone, and never see their paths."""

    def __init__(self, options: ServeOptions, pool: Pool | None = None) -> None:
        share_one_heap()
        self.options = options
        self.pool = pool or Pool(options.memory_budget)
        self.caps = Caps(options.max_length, options.max_steps)
        self.served = ServedModels(options, self._default_name)
        self.default = DefaultModel(
            self.served.shown(options.model[0]) if options.model else None,
            lambda progress: catalog.fetch_default(options.load_options(), progress),
        )
        self.image_default = DefaultModel(
            options.image_model and self.served.shown(options.image_model),
            lambda progress: catalog.fetch_image_default(options.load_options(), progress),
        )
        self.on_finish: list[Callable[[Job], None]] = []  # told of each request that ends
        self._scheduler = Scheduler(options.cooldown)
        self._jobs: set[Job] = set()
        self._lock = Lock()
        self._warm_up: Job | None = None
        self._closed = False

    @property
    def jobs(self) -> list[Job]:
        """The requests that are waiting or running."""
        with self._lock:
            return list(self._jobs)

    def start(self) -> Job:
        """Begin to load the default model, and then to fetch the other text models."""
        self._warm_up = self.load()
        Thread(target=self._fetch_others, args=(self._warm_up,), name="fetch", daemon=True).start()
        return self._warm_up

    def load(
        self,
        model: str | None = None,
        quantization: str | None = None,
        kind: Kind = "text",
        timeout: float | None = None,
    ) -> Job:
        """A job that ends once the model is loaded. Cancelling it does not stop the load."""
        return self._launch(Job(kind, timeout), None, model, quantization)

    def submit(self, request: Request, model: str | None = None, quantization: str | None = None) -> Job:
        """Queue a request. Bad input surfaces as the job's error, before any pass."""
        return self.submit_all([request], model, quantization)[0]

    def submit_all(
        self, requests: Sequence[Request], model: str | None = None, quantization: str | None = None
    ) -> list[Job]:
        """Queue all of the requests, or none."""
        jobs, places = (
            [Job(request.kind, self.options.timeout) for request in requests],
            self.options.max_queue,
        )
        if len(jobs) > places:
            raise PlaygroundError(f"This asks for {len(jobs)} runs, and the queue holds {places}.", "n")
        with self._lock:
            if self._closed:
                raise ShuttingDownError
            if len(self._jobs) + len(jobs) > places:
                raise QueueFullError(f"The queue is full, at {len(self._jobs)} requests. Try again shortly.")
            self._jobs.update(jobs)
        for job, request in zip(jobs, requests, strict=True):
            self._launch(job, request, model, quantization)
        return jobs

    def default_for(self, kind: Kind) -> DefaultModel:
        return self.image_default if kind == "image" else self.default

    def engine(
        self, model: str | None = None, quantization: str | None = None, kind: Kind = "text"
    ) -> Engine[Any] | None:
        """The engine if it is loaded, for reading its info and defaults."""
        source = self.served.source(model or self._default_name(kind) or "")
        engine = self.pool.loaded().get((source, self.options.load_options(source, quantization)))
        return engine and self._labelled(engine)

    def health(self) -> dict[str, Any]:
        job, name = self._warm_up, self._default_name("text")
        if name and (self.engine() or (job and job.done and not job.error)):
            return {"status": "ok", "ok": True, "model": self.served.public_id(name)}
        if job and job.error:
            return {"status": "error", "ok": False, "message": self.served.redact(str(job.error))}
        message = self.served.redact(job.status.message) if job else "Starting"
        return {"status": "loading", "ok": False, "message": message}

    def models(self, kind: Kind = "text") -> list[dict[str, Any]]:
        """The served, loaded and known models that a caller may name, with the default first."""
        default = self._default_name(kind)
        served = [self.served.shown(source) for source in self.served.ids(kind).values()]
        infos = [self._labelled(engine).info for engine in self.pool.loaded().values()]
        loaded = {info.name: asdict(info) for info in infos if info.kind == kind}
        known = {model.name: asdict(model) for model in catalog.KNOWN_MODELS if kind == "text"}
        names = dict.fromkeys([*served, *loaded, *(known if self.served.any_allowed else ())])
        return [
            {"name": name, "kind": kind, "default": name == default, "loaded": name in loaded}
            | known.get(name, {})
            | loaded.get(name, {})
            for name in names
        ]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for job in self.jobs:
            job.cancel()
        self._scheduler.close()
        self.pool.close()

    def _default_name(self, kind: Kind) -> str | None:
        chosen = self.default_for(kind).chosen
        return chosen.name if chosen else None

    def _labelled(self, engine: Engine[Any]) -> Engine[Any]:
        """Traces, messages and the page all take a model's name from its info, so a path is hidden there."""
        if (name := self.served.shown(engine.info.name)) != engine.info.name:
            engine.info = replace(engine.info, name=name)
        return engine

    def _fetch_others(self, warm_up: Job) -> None:
        with suppress(PlaygroundError):
            warm_up.wait()
        for source in self.options.model[1:]:
            try:
                if not is_path(source):
                    engines.recognise(source, self.options.load_options(source)).download()
            except Exception as error:
                log.error("%s", presentable(error, f"Fetching {source}"))

    def _launch(self, job: Job, request: Request | None, model: str | None, quantization: str | None) -> Job:
        # The caller's context goes along, since on ZeroGPU it says whose quota to use.
        arguments = (self._run_to_the_end, job, request, model, quantization)
        Thread(target=copy_context().run, args=arguments, name="job", daemon=True).start()
        return job

    def _run_to_the_end(
        self, job: Job, request: Request | None, model: str | None, quantization: str | None
    ) -> None:
        """Each job waits on a thread of its own; only the scheduler's thread computes."""
        failure = None
        try:
            self._carry_out(job, request, model, quantization)
        except CancelledError:
            pass
        except Exception as error:
            failure = presentable(error, "The request")
            failure.args = (self._without_private_paths(str(failure)),)
        job.error = failure or job.overdue
        with self._lock:
            self._jobs.discard(job)
        try:
            for listener in self.on_finish if request else ():
                listener(job)
        finally:
            job.finish(job.error)

    def _carry_out(
        self, job: Job, request: Request | None, model: str | None, quantization: str | None
    ) -> None:
        def report(status: Status) -> None:
            job.report(replace(status, message=self._without_private_paths(status.message)))

        if not isinstance(model, str | None):
            raise PlaygroundError(f"model must be a hub id or a folder; got {model!r:.80}.", "model")
        name = model or self.default_for(job.kind).wait(report)
        source = self.served.source(name)
        options = self.options.load_options(source, quantization)
        self.served.check_allowed(source, options.quantization, job.kind)
        with self.pool.lease(source, options, report) as engine:
            if engine.info.kind != job.kind:
                raise PlaygroundError(
                    f"{name} makes {engine.info.kind}, and this asks for {job.kind}.", "model"
                )
            job.engine = self._labelled(engine)
            if request is not None:
                self._run(job, engine, request)

    def _run(self, job: Job, engine: Engine[Any], request: Request) -> None:
        _, run = self._begin(engine, request)
        job.trace = run.trace
        self._scheduler.drive(job, engine, run)

    def _begin(self, engine: Engine[Any], request: Request) -> tuple[Request, Run]:
        """The request within the caps, and its run."""
        request = self.caps.admit(engine, request)
        run = engine.begin(request)
        self.caps.check(engine, run.trace.settings)
        return request, run

    def _without_private_paths(self, message: str) -> str:
        return message if self.options.on_loopback else self.served.redact(message)
