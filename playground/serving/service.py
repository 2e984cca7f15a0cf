"""What the page and the API share: the models on offer, one queue, and the executor behind it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, replace
from functools import cache
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from playground import catalog
from playground.engines.base import ForkRequest, InspectionRequest, Kind, Request
from playground.engines.description import ModelDescription
from playground.engines.loading.heap import share_one_heap
from playground.engines.loading.names import decide
from playground.errors import PlaygroundError, QueueFullError, presentable
from playground.sampling.plugins import load_plugins
from playground.serving.access import ModelAccess
from playground.serving.default_model import DefaultModel
from playground.serving.executors.base import Executor, ModelKey
from playground.serving.executors.choice import executor_for, on_replicas
from playground.serving.jobs import CancelledError, Job
from playground.serving.options import ServeOptions
from playground.settings.adapters import Adapter
from playground.settings.caps import Caps
from playground.settings.loading import AS_SERVED, Variant
from playground.status import Status, ignore_progress

if TYPE_CHECKING:
    from playground.engines.loading.outlook import Outlook

log = logging.getLogger(__name__)


class _Wanted(NamedTuple):
    model: str | None
    quantization: str | None
    variant: Variant


class ShuttingDownError(PlaygroundError):
    def __init__(self, message: str = "The server is shutting down.", setting: str | None = None) -> None:
        super().__init__(message, setting)


class Service:
    """Callers on other machines get the offered models alone, and never see their paths."""

    def __init__(self, options: ServeOptions, executor: Executor | None = None) -> None:
        share_one_heap()
        load_plugins(options.plugin)
        self.options = options
        self.executor = executor or executor_for(options)
        self.caps = Caps(options.max_length, options.max_steps, options.text_defaults)
        self.access = ModelAccess(options, self._default_name, fixed=not self.executor.loads_on_demand)
        self.default = DefaultModel(
            next(iter(options.model), None),
            self.access,
            lambda progress: catalog.fetch_default(options.load_options(), progress),
        )
        self.image_default = DefaultModel(
            options.image_model,
            self.access,
            lambda progress: catalog.fetch_image_default(options.load_options(), progress),
        )
        self.on_finish: list[Callable[[Job], None]] = []  # told of each request that ends
        self._jobs: set[Job] = set()
        self._once_loaded: dict[ModelKey, Kind] = {}
        self._loaded_for_visitors: dict[ModelKey, Kind] = {}
        self._card_notice = cache(self._find_card_notice)
        self._lock = Lock()
        self._warm_up: Job | None = None
        self._closed = False
        if self.access.fixed:
            self._prepare_all()

    @classmethod
    def for_a_sweep(cls, options: ServeOptions, batch: int | None) -> Self:
        """On replicas, with at most `batch` runs in a pass."""
        return cls(options, on_replicas(options, batch, watched=False))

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

    @property
    def card_notice(self) -> str | None:
        """Why a card goes unused. The first call loads torch."""
        return self._card_notice(self.access.caller_is_owner)

    def start(self) -> Job:
        """Begin to load the default model, and then to fetch the other text models."""
        self._warm_up = self.load()
        Thread(target=self._prepare_others, args=(self._warm_up,), name="fetch", daemon=True).start()
        return self._warm_up

    def load(
        self,
        model: str | None = None,
        quantization: str | None = None,
        kind: Kind = "text",
        timeout: float | None = None,
        variant: Variant = AS_SERVED,
    ) -> Job:
        """A job that ends once the model is loaded. Cancelling it does not stop the load."""
        return self._launch(Job(kind, timeout), None, _Wanted(model, quantization, variant))

    def cancel_download(self, job: Job) -> None:
        """Cancel the job, and stop the download that it waits for. Only the owner can stop others' too."""
        job.cancel_with_download(for_everyone=self.access.caller_is_owner)

    def submit(
        self,
        request: Request,
        model: str | None = None,
        quantization: str | None = None,
        variant: Variant = AS_SERVED,
    ) -> Job:
        """Queue a request. What its model refuses surfaces as the job's error, before any pass."""
        return self.submit_all([request], model, quantization, variant)[0]

    def submit_all(
        self,
        requests: Sequence[Request],
        model: str | None = None,
        quantization: str | None = None,
        variant: Variant = AS_SERVED,
    ) -> list[Job]:
        """Queue all of the requests, or none."""
        jobs = [Job(request.kind, self.options.timeout) for request in requests]
        with self._lock:
            self.check_room(len(jobs))
            self._jobs.update(jobs)
        for job, request in zip(jobs, requests, strict=True):
            self._launch(job, request, _Wanted(model, quantization, _variant_for(request, variant)))
        return jobs

    def check_room(self, runs: int = 1) -> None:
        """Also for refusing a request before costly work on it."""
        places = self.options.max_queue
        if runs > places:
            raise PlaygroundError(f"This asks for {runs} runs, and the queue holds {places}.", "n")
        if self._closed:
            raise ShuttingDownError
        if len(self._jobs) + runs > places:
            raise QueueFullError(f"The queue is full, at {len(self._jobs)} requests. Try again shortly.")

    def default_for(self, kind: Kind) -> DefaultModel:
        return self.image_default if kind == "image" else self.default

    def describe(
        self,
        model: str | None = None,
        quantization: str | None = None,
        kind: Kind = "text",
        variant: Variant = AS_SERVED,
    ) -> ModelDescription | None:
        """None unless the model is loaded, and the caller may name it."""
        key = self.key(model or self._default_name(kind) or "", quantization, variant)
        found = self.executor.loaded().get(key)
        if not (found and self.access.may_use(key.location, key.options)):
            return None
        return self.access.as_shown(found).serving(self.caps.defaults)

    def quantizations_used(self, model: str | None, kind: Kind) -> list[str]:
        """Those that the model has been loaded with since the start, whether or not it still is.

        A visitor is told only of those that visitors have asked for.
        """
        location = self.access.location(model or self._default_name(kind) or "")
        kinds = self._once_loaded | {key: one.info.kind for key, one in self.executor.loaded().items()}
        kinds = kinds if self.access.caller_is_owner else dict(self._loaded_for_visitors)
        return [key.options.quantization for key in kinds if key.location == location and kinds[key] == kind]

    def key(self, model: str, quantization: str | None = None, variant: Variant = AS_SERVED) -> ModelKey:
        """What the executor knows a model by."""
        location = decide(self.access.location(model))
        options = self.options.load_options(location, quantization, variant)
        options = options.model_copy(update={"adapter": self.access.adapters.located(options.adapter)})
        return ModelKey(location, options, self.access.held_as(location))

    def served_adapters(self, model: str | None = None, kind: Kind = "text") -> list[Adapter]:
        """Those that the model gets when a request names none."""
        served = self.options.variant_of(self.access.location(model or self._default_name(kind) or ""))
        return [Adapter.parse(adapter) for adapter in self.access.shown_adapters(served.adapter)]

    def adapters(self, model: str | None = None, kind: Kind = "text") -> list[str]:
        """The names to pick from: the model's own, and for the owner all that have loaded since the start."""
        used = self.access.adapters.used[kind] if self.access.caller_is_owner else {}
        return list(dict.fromkeys([*(adapter.name for adapter in self.served_adapters(model, kind)), *used]))

    def health(self) -> dict[str, Any]:
        report, replicas = self._model_health(), self.executor.replicas
        if replicas is None:
            return report
        if report["ok"] and not replicas.ready:
            report = {"status": "loading", "ok": False, "message": "No replica is running"}
        return report | {"replicas": replicas.ready, "replicas_wanted": replicas.wanted}

    def models(self, kind: Kind = "text") -> list[dict[str, Any]]:
        """The offered, loaded and known models that a caller may name, with the default first."""
        default = self._default_name(kind)
        offered = [self.access.shown(location) for location in self.access.ids(kind).values()]
        held = [
            model
            for key, model in self.executor.loaded().items()
            if self.access.may_use(key.location, key.options)
        ]
        infos = [self.access.as_shown(model).info for model in held]
        loaded = {info.name: asdict(info) for info in infos if info.kind == kind}
        listed = catalog.KNOWN_MODELS if kind == "text" else catalog.KNOWN_IMAGE_MODELS
        known = {model.name: asdict(model) for model in listed}
        names = dict.fromkeys([*offered, *loaded, *(known if self.access.any_allowed else ())])
        return [
            {"name": name, "kind": kind, "default": name == default, "loaded": name in loaded}
            | known.get(name, {})
            | loaded.get(name, {})
            for name in names
        ]

    def outlook(self, model: str, kind: Kind = "text", quantization: str | None = None) -> "Outlook":
        """For a name from `models`. It never asks the network, but the first call loads torch."""
        from playground.engines.loading.outlook import Outlook

        key = self.key(model, quantization)
        if not self.access.may_name(key.location):
            self.access.check_offered(model, kind)
        if loaded := self.describe(model, quantization, kind):
            return Outlook(loaded.info.bytes_held, fits=True, cached=True)
        return self.executor.outlook(key, kind, self.options.memory_budget)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for job in self.jobs:
            job.cancel()
        self.executor.close()

    def _model_health(self) -> dict[str, Any]:
        job, name = self._warm_up, self._default_name("text")
        if name and (self.describe() or (job and job.done and not job.error)):
            return {"status": "ok", "ok": True, "model": self.access.public_id(name)}
        if job and job.error:
            return {"status": "error", "ok": False, "message": self.access.redact(str(job.error))}
        message = self.access.redact(job.status.message) if job else "Starting"
        return {"status": "loading", "ok": False, "message": message}

    def _default_name(self, kind: Kind) -> str | None:
        chosen = self.default_for(kind).chosen
        return chosen.name if chosen else None

    def _find_card_notice(self, with_commands: bool) -> str | None:
        from playground.engines.loading import cards

        return cards.notice(self.options.device, with_commands=with_commands)

    def _prepare_all(self) -> None:
        """For an executor that can load nothing later."""
        for model in self.options.model or [self.default.wait(ignore_progress)]:
            self.executor.prepare(self.key(model))
        try:
            self.executor.prepare(self.key(self.image_default.wait(ignore_progress)))
        except PlaygroundError as error:
            if self.options.image_model:
                raise
            log.warning("There is no image model. %s", error)

    def _prepare_others(self, warm_up: Job) -> None:
        with suppress(PlaygroundError):
            warm_up.wait()
        for model in self.options.model[1:]:
            try:
                self.executor.prepare(self.key(model))
            except Exception as error:
                log.error("%s", presentable(error, f"Fetching {model}"))

    def _launch(self, job: Job, request: Request | None, wanted: _Wanted) -> Job:
        # The caller's context goes along, since it says who they are, and on ZeroGPU whose quota to use.
        arguments = (self._run_to_the_end, job, request, wanted)
        Thread(target=copy_context().run, args=arguments, name="job", daemon=True).start()
        return job

    def _run_to_the_end(self, job: Job, request: Request | None, wanted: _Wanted) -> None:
        """Each job waits on a thread of its own; the executor computes."""
        failure = None
        try:
            self._carry_out(job, request, wanted)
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

    def _carry_out(self, job: Job, request: Request | None, wanted: _Wanted) -> None:
        def report(status: Status) -> None:
            job.report(replace(status, message=self._without_private_paths(status.message)))

        model, quantization, variant = wanted
        if not isinstance(model, str | None):
            raise PlaygroundError(f"model must be a hub id or a folder; got {model!r:.80}.", "model")
        key = self.key(model or self.default_for(job.kind).wait(report), quantization, variant)
        self.access.check_allowed(key.location, key.options.quantization, job.kind)
        self.access.check_variant(key.location, key.options)
        job.defaults = self.caps.defaults
        job.model_name = self.access.shown(key.location)
        job.adapter_names = self.access.shown_adapters(key.options.adapter)
        try:
            if request is None:
                job.meet(self.executor.load(key, report))
            else:
                self.executor.run(key, replace(request, caps=self.caps), job, report)
        finally:
            if job.model:
                self.access.keep_meaning(key.location)
                self.access.adapters.learn(key.options.adapter, job.kind)
                self._once_loaded[key] = job.kind
                if not self.access.caller_is_owner:
                    self._loaded_for_visitors[key] = job.kind

    def _without_private_paths(self, message: str) -> str:
        return message if self.access.caller_is_owner else self.access.redact(message)


def _variant_for(request: Request, asked: Variant) -> Variant:
    """A recorded run goes on with the adapters and the revision that made it."""
    if isinstance(request, ForkRequest):
        return Variant.of(request.parent.made_with)
    return Variant.of(request.trace.made_with) if isinstance(request, InspectionRequest) else asked
