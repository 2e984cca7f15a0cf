"""What the page and the API share: the models on offer, the pool, and one queue."""

from collections.abc import Callable
from dataclasses import asdict
from threading import Lock, Thread
from typing import Any

from playground import catalog
from playground.engines.base import Engine, Kind, Request
from playground.errors import PlaygroundError, QueueFullError, presentable
from playground.jobs import CancelledError, Job
from playground.options import ServeOptions
from playground.pool import Pool, Task
from playground.scheduler import Scheduler
from playground.status import Progress


class DefaultModel:
    """The model for requests that name none. It is chosen on first need, and again after a failure."""

    def __init__(self, named: str | None, fetch: Callable[[Progress], catalog.Default]) -> None:
        self._named = catalog.Default(named) if named else None
        self._fetch = fetch
        self._choosing: Task[catalog.Default] | None = None
        self._lock = Lock()

    @property
    def chosen(self) -> catalog.Default | None:
        return self._named or (self._choosing.result if self._choosing else None)

    def wait(self, progress: Progress) -> str:
        if self._named:
            return self._named.name
        with self._lock:
            if self._choosing is None or self._choosing.failed:
                self._choosing = Task("Choosing a model for this machine", self._fetch)
            choosing = self._choosing
        return choosing.wait(progress).name


class Service:
    def __init__(self, options: ServeOptions, pool: Pool | None = None) -> None:
        self.options = options
        self.pool = pool or Pool()
        self.default = DefaultModel(
            next(iter(options.model), None),
            lambda progress: catalog.fetch_default(options.load_options(), progress),
        )
        self.image_default = DefaultModel(
            options.image_model,
            lambda progress: catalog.fetch_image_default(options.load_options(), progress),
        )
        self._scheduler = Scheduler()
        self._jobs: set[Job] = set()
        self._lock = Lock()
        self._warm_up: Job | None = None

    @property
    def jobs(self) -> list[Job]:
        """The requests that are waiting or running."""
        with self._lock:
            return list(self._jobs)

    def start(self) -> Job:
        """Begin to load the default model."""
        self._warm_up = self.load()
        return self._warm_up

    def load(self, model: str | None = None, quantization: str | None = None, kind: Kind = "text") -> Job:
        """A job that ends once the model is loaded. Cancelling it does not stop the load."""
        return self._launch(Job(kind), None, model, quantization)

    def submit(self, request: Request, model: str | None = None, quantization: str | None = None) -> Job:
        """Queue a request. Bad input surfaces as the job's error, before any pass."""
        job = Job(request.kind)
        with self._lock:
            if len(self._jobs) >= self.options.max_queue:
                raise QueueFullError(f"The queue is full, at {len(self._jobs)} requests. Try again shortly.")
            self._jobs.add(job)
        return self._launch(job, request, model, quantization)

    def default_for(self, kind: Kind) -> DefaultModel:
        return self.image_default if kind == "image" else self.default

    def engine(
        self, model: str | None = None, quantization: str | None = None, kind: Kind = "text"
    ) -> Engine[Any] | None:
        """The engine if it is loaded, for reading its info and defaults."""
        chosen = self.default_for(kind).chosen
        name = model or (chosen.name if chosen else "")
        return self.pool.loaded().get((name, self.options.load_options(name, quantization)))

    def health(self) -> dict[str, Any]:
        job, chosen = self._warm_up, self.default.chosen
        if chosen and (self.engine() or (job and job.done and not job.error)):
            return {"status": "ok", "ok": True, "model": chosen.name}
        if job and job.error:
            return {"status": "error", "ok": False, "message": str(job.error)}
        return {"status": "loading", "ok": False, "message": job.status.message if job else "Starting"}

    def models(self) -> list[dict[str, Any]]:
        """The named, loaded and known models, with the default first."""
        default = self.default.chosen.name if self.default.chosen else None
        loaded = {engine.info.name: asdict(engine.info) for engine in self.pool.loaded().values()}
        known = {model.name: asdict(model) for model in catalog.KNOWN_MODELS}
        names = dict.fromkeys([*filter(None, [default]), *self.options.model, *loaded, *known])
        return [
            {"name": name, "default": name == default, "loaded": name in loaded}
            | known.get(name, {})
            | loaded.get(name, {})
            for name in names
        ]

    def close(self) -> None:
        for job in self.jobs:
            job.cancel()
        self._scheduler.close()
        self.pool.close()

    def _launch(self, job: Job, request: Request | None, model: str | None, quantization: str | None) -> Job:
        Thread(
            target=self._see_through, args=(job, request, model, quantization), name="job", daemon=True
        ).start()
        return job

    def _see_through(
        self, job: Job, request: Request | None, model: str | None, quantization: str | None
    ) -> None:
        """Each job waits on a thread of its own; only the scheduler's thread computes."""
        failure = None
        try:
            if not isinstance(model, str | None):
                raise PlaygroundError(f"model must be a hub id or a folder; got {model!r:.80}.", "model")
            name = model or self.default_for(job.kind).wait(job.report)
            with self.pool.lease(name, self.options.load_options(name, quantization), job.report) as engine:
                if engine.info.kind != job.kind:
                    raise PlaygroundError(
                        f"{name} makes {engine.info.kind}, and this asks for {job.kind}.", "model"
                    )
                job.engine = engine
                if request is not None:
                    run = engine.start(request)
                    job.trace = run.trace
                    self._scheduler.drive(job, engine, run)
        except CancelledError:
            pass
        except Exception as error:
            failure = presentable(error, "The request")
        with self._lock:
            self._jobs.discard(job)
        job.finish(failure)
