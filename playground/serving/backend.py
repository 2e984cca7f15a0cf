"""What the page and the routes ask of the server: the registry and the service, joined for each caller."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache, partial
from secrets import token_hex
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, Self

from playground.engines.base import ForkRequest, InspectionRequest, Kind, Request
from playground.engines.description import ModelDescription
from playground.errors import HubBusyError, PlaygroundError, presentable
from playground.models.catalogue import KNOWN_IMAGE_MODELS, KNOWN_MODELS
from playground.sampling.plugins import load_plugins
from playground.serving.jobs import Job
from playground.serving.options import ServeOptions
from playground.serving.registry import VISITOR, Caller, ModelChoice, Registry
from playground.serving.service import Service
from playground.settings.adapters import Adapter
from playground.settings.loading import Edition
from playground.status import ignore_progress

if TYPE_CHECKING:
    from playground.models.outlook import Outlook

log = logging.getLogger(__name__)

DEFAULT = ModelChoice()
_SECONDS_BEFORE_ASKING_AGAIN = 10.0


class Backend:
    def __init__(self, service: Service) -> None:
        self.service, self.options, self.caps = service, service.options, service.caps
        self.registry = Registry(service.options, fixed=not service.executor.loads_on_demand)
        self._card_notice = cache(self._find_card_notice)
        self._warm_up: Job | None = None
        self._closed = Event()
        if self.registry.fixed:
            self._prepare_all()

    @classmethod
    def of(cls, options: ServeOptions) -> Self:
        load_plugins(options.plugin)  # first, since replicas are given the rules as they start
        return cls(Service(options))

    def start(self) -> Job:
        """Begin to load the default model, and then to download the other text models."""
        self._warm_up = first_try = self.load(VISITOR)  # anyone can read how that goes, at /health
        Thread(target=self._warm_up_and_prepare, args=(first_try,), name="warm-up", daemon=True).start()
        return first_try

    def load(self, caller: Caller, choice: ModelChoice = DEFAULT, timeout: float | None = None) -> Job:
        """A job that ends once the model is loaded."""
        on_load = partial(self.registry.note_loaded, caller, kind=choice.kind)
        return self.service.load(self.registry.admit(caller, choice), choice.kind, timeout, on_load)

    def submit(self, caller: Caller, request: Request, choice: ModelChoice = DEFAULT) -> Job:
        return self.submit_all(caller, [request], choice)[0]

    def submit_all(self, caller: Caller, requests: Sequence[Request], choice: ModelChoice) -> list[Job]:
        """The requests are of one kind. A recorded run keeps the adapters and revision that made it."""
        first = requests[0]
        choice = choice._replace(kind=first.kind)
        if isinstance(first, ForkRequest | InspectionRequest):
            trace = first.parent if isinstance(first, ForkRequest) else first.trace
            choice = choice._replace(edition=Edition.of(trace.made_with))
        on_load = partial(self.registry.note_loaded, caller, kind=choice.kind)
        scope = caller.identity or token_hex()  # a stranger's prompts are shared only within the call
        scoped = [replace(request, scope=request.scope or scope) for request in requests]
        return self.service.submit(self.registry.admit(caller, choice), scoped, on_load)

    def describe(self, caller: Caller, choice: ModelChoice = DEFAULT) -> ModelDescription | None:
        """None unless the model is loaded, and the caller may use it."""
        with suppress(PlaygroundError):  # a load or a run explains it
            spec = self.registry.spec(caller, choice)
            if model := self.service.executor.loaded().get(spec):
                return model.named_as(spec).serving(self.caps.defaults)
        return None

    def served_adapters(self, caller: Caller, model: str | None, kind: Kind = "text") -> list[str]:
        """Those that the model gets when a request names none, with their weights."""
        with suppress(PlaygroundError):
            return self.registry.spec(caller, ModelChoice(model, kind=kind)).adapter_names
        return []

    def adapters(self, caller: Caller, model: str | None, kind: Kind = "text") -> list[str]:
        """The names to pick from: the model's own, and for the owner all that have loaded since the start."""
        specs = [
            spec for spec, own in self.registry.loaded_for(caller).items() if own == kind and caller.is_owner
        ]
        used = [adapter.source.name for spec in specs for adapter in spec.adapters]
        served = [Adapter.parse(adapter).name for adapter in self.served_adapters(caller, model, kind)]
        return list(dict.fromkeys([*served, *used]))

    def models(self, caller: Caller, kind: Kind = "text") -> list[dict[str, Any]]:
        """The served, loaded and known models that the caller may name, with the default first."""
        served, held = self.registry.served_names(caller, kind), self.service.executor.loaded()
        described = [held[spec].named_as(spec) for spec in self.registry.loaded_for(caller) if spec in held]
        described += filter(None, (self.describe(caller, ModelChoice(name, kind=kind)) for name in served))
        loaded = {model.info.name: asdict(model.info) for model in described if model.info.kind == kind}
        known = {
            model.name: asdict(model) for model in (KNOWN_MODELS if kind == "text" else KNOWN_IMAGE_MODELS)
        }
        names = dict.fromkeys([*served, *loaded, *(known if self.registry.allows_any(caller) else ())])
        return [
            {"name": name, "kind": kind, "default": name in served[:1], "loaded": name in loaded}
            | known.get(name, {})
            | loaded.get(name, {})
            for name in names
        ]

    def outlook(self, caller: Caller, choice: ModelChoice) -> "Outlook":
        """For a name from `models`. It never asks the network, but the first call loads torch."""
        from playground.models.outlook import Outlook

        spec = self.registry.spec(caller, choice)
        if loaded := self.service.executor.loaded().get(spec):
            return Outlook(loaded.info.bytes_held, fits=True, cached=True)
        return self.service.executor.outlook(spec, choice.kind, self.options.memory_budget)

    def card_notice(self, caller: Caller) -> str | None:
        """Why a card goes unused. The first call loads torch."""
        return self._card_notice(caller.is_owner)

    def health(self) -> dict[str, Any]:
        report, replicas = self._model_health(), self.service.executor.replicas
        if replicas is None:
            return report
        if report["ok"] and not replicas.ready:
            report = {"status": "loading", "ok": False, "message": "No replica is running"}
        return report | {"replicas": replicas.ready, "replicas_wanted": replicas.wanted}

    def close(self) -> None:
        self._closed.set()
        self.service.close()

    def _model_health(self) -> dict[str, Any]:
        job, model_id = self._warm_up, next(iter(self.registry.served("text")), None)
        if model_id and ((job and job.done and not job.error) or self.describe(VISITOR)):
            return {"status": "ok", "ok": True, "model": model_id}
        if job and job.error:
            status = "loading" if isinstance(job.error, HubBusyError) else "error"
            return {"status": status, "ok": False, "message": str(job.error)}
        return {"status": "loading", "ok": False, "message": job.status.message if job else "Starting"}

    def _find_card_notice(self, with_commands: bool) -> str | None:
        from playground.devices import cards

        return cards.notice(self.options.device, with_commands=with_commands)

    def _prepare(self, name: str | None, kind: Kind) -> None:
        self.registry.wait_for_default(kind, ignore_progress)
        self.service.executor.prepare(self.registry.spec(VISITOR, ModelChoice(name, kind=kind)))

    def _prepare_all(self) -> None:
        """For an executor that can load nothing later."""
        for name in self.options.model or [""]:
            self._prepare(name, "text")
        try:
            self._prepare(None, "image")
        except PlaygroundError as error:
            if self.options.image_model:
                raise
            log.warning("There is no image model. %s", error)

    def _warm_up_and_prepare(self, job: Job) -> None:
        """While the hub is busy, the default model is asked for again and again."""
        job.ends_within(None)
        while isinstance(job.error, HubBusyError):
            if self._closed.wait(_SECONDS_BEFORE_ASKING_AGAIN):
                return
            self._warm_up = job = self.load(VISITOR)
            job.ends_within(None)
        for name in self.options.model[1:]:
            try:
                self._prepare(name, "text")
            except Exception as error:
                log.error("%s", presentable(error, f"Fetching {name}"))
