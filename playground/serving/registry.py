"""Turns a caller and a model's name into a spec, or refuses. No request reaches a model in another way."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from threading import Lock
from typing import Any, NamedTuple, cast

from playground.engines.base import KINDS, Kind
from playground.errors import PlaygroundError
from playground.loading import Default, choose_default
from playground.models.spec import AdapterSpec, ModelSpec, Source
from playground.serving.background import BackgroundWork
from playground.serving.options import ServeOptions
from playground.settings.adapters import Adapter
from playground.settings.loading import AS_SERVED, GGUF_TYPES, Edition, LoadOptions
from playground.status import Progress


@dataclass(frozen=True)
class Caller:
    """The owner may name any model and sees paths. A visitor has the served models, under their ids."""

    is_owner: bool = False
    identity: str | None = field(default=None, compare=False)  # None if it cannot be told from others


VISITOR, OWNER = Caller(), Caller(is_owner=True, identity="owner")
VISITOR_COOKIE = "playground-visitor"  # assets/visit.js sets it, to tell one visitor from another
SHORTEST_SECRET = 16  # characters, of a cookie or a key that is to do that
CALLER = "playground.caller"  # its key in a request's ASGI scope


def caller_of(scope: Mapping[str, Any]) -> Caller:
    return cast(Caller, scope.get(CALLER, VISITOR))


class ModelChoice(NamedTuple):
    """What a caller asks for. None leaves it to the server."""

    name: str | None = None
    quantization: str | None = None
    kind: Kind = "text"
    edition: Edition = AS_SERVED


# The default model depends on what can be downloaded, so its spec may have to be waited for.
Admitted = ModelSpec | Callable[[Progress], ModelSpec]


class UnknownModelError(PlaygroundError):
    """The model is not one of those that are served."""


class Registry:
    """A served model is one that the server was started with, or its default. Clients call it by its id."""

    def __init__(self, options: ServeOptions, fixed: bool = False) -> None:
        """With `fixed` nothing more is loaded, not even a served model with another quantization."""
        self._options, self.fixed = options, fixed
        names = [*options.model, *filter(None, [options.image_model])]
        given_ids = dict(zip(options.model, options.served_model_name, strict=False))
        served = _with_distinct_labels(map(Source.parse, names), given_ids)
        self._served: dict[Kind, dict[str, Source]] = {
            "text": {given_ids.get(name, served[name].label): served[name] for name in options.model},
            "image": {served[name].label: served[name] for name in names[len(options.model) :]},
        }
        adapters = (AdapterSpec.parse(one).source for one in (*options.adapter, *options.image_adapter))
        self._served_adapters = _with_distinct_labels(adapters, {})
        self._choosing: dict[Kind, BackgroundWork[Default]] = {}
        self._loaded: dict[Caller, dict[ModelSpec, Kind]] = {OWNER: {}, VISITOR: {}}
        self._lock = Lock()

    def admit(self, caller: Caller, choice: ModelChoice) -> Admitted:
        if not isinstance(choice.name, str | None):
            raise PlaygroundError(f"model must be a hub id or a folder; got {choice.name!r:.80}.", "model")
        if choice.name or self.served(choice.kind):
            return self.spec(caller, choice)

        def once_chosen(progress: Progress) -> ModelSpec:
            self.wait_for_default(choice.kind, progress)
            return self.spec(caller, choice)

        return once_chosen

    def spec(self, caller: Caller, choice: ModelChoice) -> ModelSpec:
        """As `admit`, where the default is known or not asked for. Its names are for this caller's eyes."""
        name = choice.name or next(iter(self.served(choice.kind)), "")
        if not (name and self.allows_any(caller)):  # first, so that a visitor cannot probe the disk
            self.check_served(name, choice.kind)
        source = self._source(caller, name)
        options = self._options.load_options(source.name, choice.quantization, choice.edition)
        adapters = [self._served_adapter(adapter) for adapter in map(Adapter.parse, options.adapter)]
        if not self.allows_any(caller):
            self._check_as_served(source, options, adapters)
        found = tuple(
            served or self._other_adapter(caller, typed)
            for served, typed in zip(adapters, options.adapter, strict=True)
        )
        return self._as_seen_by(caller, ModelSpec(source, found, options).with_options(adapter=()))

    def narrow_to_known(self, caller: Caller, choice: ModelChoice, held: str | None) -> ModelChoice:
        """For the HTTP routes, whose clients send names such as gpt-4o that must not start a download.

        They get a served model as it is served, or a model as the page has loaded it for such a caller.
        `held` is the quantization that the model has in memory, if it is loaded as the server would load it.
        """
        name, quantization, usual = choice.name, choice.quantization, self._options.quantization
        source = self.find_served(name, choice.kind) or self._loaded_by_name(caller).get(name or "")
        loaded = self.loaded_for(caller).items()
        used = [
            spec.options.quantization for spec, kind in loaded if (spec.source, kind) == (source, choice.kind)
        ]
        is_served = not name or self.find_served(name, choice.kind)
        if used and not is_served and usual not in used:
            quantization, usual = quantization or used[-1], used[-1]
        if self._options.allow_any_model or (quantization or usual) in used:
            return choice._replace(quantization=quantization)
        if name and not used:
            self.check_served(name, choice.kind)
        if quantization not in (None, held, usual):  # a GGUF file has a quantization of its own
            raise self._other_quantization(held or usual)
        return choice._replace(quantization=None)

    def with_known_adapters(
        self, caller: Caller, choice: ModelChoice, adapter: str | list[str]
    ) -> ModelChoice:
        """For the HTTP routes too: the model's own adapters, or those that the page has loaded on it."""
        adapted = choice._replace(edition=Edition(adapter))
        known = (self.spec(caller, choice), *self.loaded_for(caller))
        if self.spec(caller, adapted) not in known and not self._options.allow_any_model:
            cure = f"Load it on the page or with gradio_client first{self._others}"
            raise PlaygroundError(f"The model has not been loaded with that adapter. {cure}.", "adapter")
        return adapted

    def allows_any(self, caller: Caller) -> bool:
        return not self.fixed and (self._options.allow_any_model or caller.is_owner)

    def served(self, kind: Kind) -> dict[str, Source]:
        """By id, with the default first. It is empty until a default that nobody named has been chosen."""
        if self._served[kind]:
            return self._served[kind]
        if (default := self.chosen_default(kind)) is None:
            return {}
        given_ids = self._options.served_model_name if kind == "text" else []
        return {next(iter(given_ids), default.name): Source.parse(default.name)}

    def find_served(self, name: str | None, kind: Kind | None = None) -> Source | None:
        """By its id or by the name that it was started with. Without a name, the default."""
        served = self.served(kind) if kind else self.served("image") | self.served("text")
        named = (source for source in served.values() if name in (None, "", source.name))
        return served.get(name or "") or next(named, None)

    def check_served(self, name: str, kind: Kind) -> None:
        if not (name and self.find_served(name, kind)):
            ids = self.served(kind)
            choice = f"Choose {' or '.join(ids)}" if ids else "Leave model out for the default"
            message = f"The {kind} model {name!r:.200} is not served here. {choice}{self._others}."
            raise UnknownModelError(message, "model")

    def public_id(self, name: str) -> str:
        source = self.find_served(name)
        ids = (model_id for kind in KINDS for model_id, one in self.served(kind).items() if one == source)
        return next(ids, name)

    def served_names(self, caller: Caller, kind: Kind) -> list[str]:
        """As the page shows them, with the default first."""
        return [one.name if caller.is_owner else one.label for one in self.served(kind).values()]

    def chosen_default(self, kind: Kind) -> Default | None:
        """None where the options name the model, and until the choice is made."""
        return self._choosing[kind].result if kind in self._choosing else None

    def wait_for_default(self, kind: Kind, progress: Progress) -> None:
        """It is chosen on first need, and again after a failure."""
        if self._served[kind]:
            return
        with self._lock:
            if kind not in self._choosing or self._choosing[kind].failed:
                self._choosing[kind] = BackgroundWork(
                    "Choosing a model for this machine",
                    lambda progress: choose_default(kind, self._options.load_options(), progress),
                )
            choosing = self._choosing[kind]
        choosing.wait(progress)

    def note_loaded(self, caller: Caller, spec: ModelSpec, kind: Kind) -> None:
        with self._lock:
            self._loaded[caller] = self._loaded[caller] | {spec: kind}

    def loaded_for(self, caller: Caller) -> dict[ModelSpec, Kind]:
        """What has loaded since the start. A visitor is told only of what visitors have asked for."""
        loaded = self._loaded[VISITOR] | self._loaded[caller]
        return {self._as_seen_by(caller, spec): kind for spec, kind in loaded.items()}

    def _source(self, caller: Caller, name: str) -> Source:
        """A name that has loaded keeps its meaning, so a folder that has gone never becomes a download."""
        source = self.find_served(name) or self._loaded_by_name(caller).get(name) or Source.parse(name)
        return self._as_served(source) or source

    def _loaded_by_name(self, caller: Caller) -> dict[str, Source]:
        return {spec.name: spec.source for spec in self.loaded_for(caller)}

    def _as_served(self, source: Source) -> Source | None:
        return next((one for kind in KINDS for one in self.served(kind).values() if one == source), None)

    def _served_adapter(self, adapter: Adapter) -> AdapterSpec | None:
        named = (one for one in self._served_adapters.values() if adapter.name in (one.name, one.label))
        return next((AdapterSpec(source, adapter.weight) for source in named), None)

    def _other_adapter(self, caller: Caller, typed: str) -> AdapterSpec:
        """One that has loaded is also known by its label, which is all that a saved picture has of it."""
        adapter, parsed = Adapter.parse(typed), AdapterSpec.parse(typed)
        used = (one.source for spec in self.loaded_for(caller) for one in spec.adapters)
        names = (
            one
            for one in used
            if adapter.name == one.name or (adapter.name == one.label and not parsed.source.is_local)
        )
        return AdapterSpec(next(names, parsed.source), adapter.weight)

    def _as_seen_by(self, caller: Caller, spec: ModelSpec) -> ModelSpec:
        def seen(served: Source | None, source: Source) -> Source:
            return source if served is None else served if caller.is_owner else served.anonymous()

        served_adapters = {source: source for source in self._served_adapters.values()}
        adapters = (
            one._replace(source=seen(served_adapters.get(one.source), one.source)) for one in spec.adapters
        )
        return replace(spec, source=seen(self._as_served(spec.source), spec.source), adapters=tuple(adapters))

    def _check_as_served(
        self, source: Source, options: LoadOptions, adapters: list[AdapterSpec | None]
    ) -> None:
        """Quantizing in memory and weighing a served adapter stay within the budget, so anyone may."""
        scheme, usual = options.quantization, self._options.quantization
        if scheme != usual and self.fixed:
            raise self._other_quantization(usual)
        if scheme != usual and scheme in GGUF_TYPES:
            raise PlaygroundError(
                f"quantization {scheme} would convert the model on the server's disk. "
                f"Use {usual}; --allow-any-model permits conversions.",
                "quantization",
            )
        edition = self._options.edition_of(source.name)
        if options.revision != edition.revision:
            raise PlaygroundError(
                f"That revision is not served here. Leave it out{self._others}.", "revision"
            )
        served = [one for one in map(self._served_adapter, map(Adapter.parse, edition.adapter)) if one]
        sources = {one.source for one in served}
        if not (adapters == served if self.fixed else all(one and one.source in sources for one in adapters)):
            choice = f"Choose {' or '.join(one.label for one in served)}" if served else "Leave it out"
            raise PlaygroundError(f"That adapter is not served here. {choice}{self._others}.", "adapter")

    def _other_quantization(self, held: str) -> PlaygroundError:
        message = f"quantization is {held} on this server. Leave it out{self._others}."
        return PlaygroundError(message, "quantization")

    @property
    def _others(self) -> str:
        return "" if self.fixed else "; --allow-any-model permits others"


def _with_distinct_labels(sources: Iterable[Source], given_ids: dict[str, str]) -> dict[str, Source]:
    """By name. A path's label becomes its id: the given one, or else its last part, numbered if need be."""
    by_name = {source.name: source for source in sources}
    taken = {*given_ids.values(), *by_name}
    for name, source in by_name.items():
        if source.is_local:
            own = source.last_part if source.label == name else source.label
            labels = (own if number == 1 else f"{own}-{number}" for number in count(1))
            label = given_ids.get(name) or next(one for one in labels if one == name or one not in taken)
            by_name[name] = source.labelled(label)
            taken.add(label)
    return by_name
