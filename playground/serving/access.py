"""The models on offer, which the server was started with: their public ids, and who may name others."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, zip_longest
from pathlib import Path

from playground.engines.base import Kind
from playground.engines.description import ModelDescription
from playground.engines.loading.names import LocalPath, decide
from playground.errors import PlaygroundError
from playground.serving.adapter_names import AdapterNames
from playground.serving.options import ServeOptions
from playground.settings.adapters import Adapter
from playground.settings.loading import GGUF_TYPES, LoadOptions

_FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|~)?[/\\]+(?:[^\s/\\'"]+[/\\]+)+""")


class UnknownModelError(PlaygroundError):
    """The model is not one of those on offer."""


class ModelAccess:
    """A location is a hub id or a path, as it is loaded. An id is what clients call it.

    The owner is a caller on this machine, of a server on loopback. Answers hold for the present caller.
    """

    def __init__(
        self, options: ServeOptions, default: Callable[[Kind], str | None], fixed: bool = False
    ) -> None:
        """With `fixed` nothing more is loaded, not even an offered model with another quantization."""
        self._options, self._default = options, default
        self.fixed = fixed
        self.caller_is_local: Callable[[], bool] = lambda: True
        self._hides_paths = False
        self._named: dict[Kind, list[str]] = {
            "text": options.model,
            "image": [options.image_model] if options.image_model else [],
        }
        locations = [*self._named["text"], *self._named["image"]]
        self._decided: dict[str, str] = {location: decide(location) for location in locations}
        self._paths = {name for name, decided in self._decided.items() if isinstance(decided, LocalPath)}
        self.adapters = AdapterNames([*options.adapter, *options.image_adapter])
        self._ids: dict[str, str] = {}
        for location, name in zip_longest(locations, options.served_model_name[: len(options.model)]):
            self._ids.setdefault(location, name or self._free_id(location, locations))

    @property
    def caller_is_owner(self) -> bool:
        return self._options.on_loopback and self.caller_is_local()

    @property
    def any_allowed(self) -> bool:
        return not self.fixed and (self._options.allow_any_model or self.caller_is_owner)

    @contextmanager
    def hiding_paths(self) -> Iterator[None]:
        """For building what every caller will be sent, before there are any."""
        self._hides_paths = True
        try:
            yield
        finally:
            self._hides_paths = False

    def ids(self, kind: Kind) -> dict[str, str]:
        """Each id with its location, the default first. Empty until an unnamed default is chosen."""
        if self._named[kind]:
            return {self._ids[location]: location for location in self._named[kind]}
        chosen = self._default(kind)
        renamed = self._options.served_model_name if kind == "text" else []
        return {next(iter(renamed), chosen): chosen} if chosen else {}

    def location(self, name: str) -> str:
        """A folder that has gone is still a folder, so that it never becomes a download."""
        location = (self.ids("image") | self.ids("text")).get(name, name)
        return self._decided.get(location, location)

    def keep_meaning(self, location: str) -> None:
        """For a model that was named later, and has loaded."""
        self._decided.setdefault(location, decide(location))

    def public_id(self, name: str) -> str:
        ids = {location: public for public, location in (self.ids("image") | self.ids("text")).items()}
        return ids.get(name, name)

    def shown(self, location: str) -> str:
        """The name on the page. Only the owner sees paths."""
        hidden = self._hides_paths or not self.caller_is_owner
        return self._ids[location] if hidden and location in self._paths else str(location)

    def held_as(self, location: str) -> str:
        """The name of its engine, which all callers share."""
        return str(location) if self._options.on_loopback else self.shown(location)

    def as_shown(self, model: ModelDescription) -> ModelDescription:
        info = replace(
            model.info, name=self.shown(model.info.name), adapter=self.shown_adapters(model.info.adapter)
        )
        return model if info == model.info else replace(model, info=info)

    def shown_adapters(self, adapters: Iterable[str]) -> list[str]:
        hidden = self._hides_paths or not self.caller_is_owner
        return list(self.adapters.public(adapters) if hidden else adapters)

    def may_use(self, location: str, options: LoadOptions) -> bool:
        """Without leave to name any model: the adapters that it is served with, at any weight, or fewer."""
        if self.any_allowed:
            return True
        served = self._options.variant_of(location)
        asked, offered = (
            {Adapter.parse(one).name for one in side} for side in (options.adapter, served.adapter)
        )
        has_adapters = options.adapter == served.adapter if self.fixed else asked <= offered
        return self.may_name(location) and has_adapters and options.revision == served.revision

    def may_name(self, location: str) -> bool:
        return self.any_allowed or location in (*self.ids("text").values(), *self.ids("image").values())

    def check_offered(self, name: str, kind: Kind) -> None:
        ids = self.ids(kind)
        if self.location(name) not in ids.values():
            choice = f"Choose {' or '.join(ids)}" if ids else "Leave model out for the default"
            message = f"The {kind} model {name!r:.200} is not served here. {choice}{self._others}."
            raise UnknownModelError(message, "model")

    def other_quantization(self, held: str) -> PlaygroundError:
        message = f"quantization is {held} on this server. Leave it out{self._others}."
        return PlaygroundError(message, "quantization")

    def check_allowed(self, location: str, quantization: str, kind: Kind) -> None:
        """Quantizing in memory stays within the pool's budget, so anyone may. A conversion fills the disk."""
        if self.any_allowed:
            return
        self.check_offered(location, kind)
        if self.fixed and quantization != self._options.quantization:
            raise self.other_quantization(self._options.quantization)
        if quantization in GGUF_TYPES and quantization != self._options.quantization:
            raise PlaygroundError(
                f"quantization {quantization} would convert the model on the server's disk. "
                f"Use {self._options.quantization}; --allow-any-model permits conversions.",
                "quantization",
            )

    def check_variant(self, location: str, options: LoadOptions) -> None:
        if self.may_use(location, options):
            return
        served = self._options.variant_of(location)
        if options.revision != served.revision:
            message = f"That revision is not served here. Leave it out{self._others}."
            raise PlaygroundError(message, "revision")
        names = " or ".join(self.adapters.public(served.adapter))
        choice = f"Choose {names}" if names else "Leave it out"
        raise PlaygroundError(f"That adapter is not served here. {choice}{self._others}.", "adapter")

    def redact(self, message: str) -> str:
        """The message with models' paths replaced by their ids, and other paths cut to their last part."""
        ids = self.adapters.ids | {path: self._ids[path] for path in self._paths}
        for path in sorted(ids, key=len, reverse=True):
            for spelling in (str(_resolved(path)), path):
                if len(Path(spelling).parts) > 1:
                    message = message.replace(spelling, ids[path])
        return _FOLDERS_OF_A_PATH.sub("", message)

    @property
    def _others(self) -> str:
        return "" if self.fixed else "; --allow-any-model permits others"

    def _free_id(self, location: str, locations: list[str]) -> str:
        if location not in self._paths:
            return location
        name = Path(location).name.strip(".") or _resolved(location).name
        taken = {*self._ids.values(), *self._options.served_model_name, *locations} - {location}
        candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(candidate for candidate in candidates if candidate not in taken)


def _resolved(path: str) -> Path:
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111  # Path.expanduser raises for an unknown user
