"""The models on offer, which the server was started with: their public ids, and who may name others."""

import os
import re
from collections.abc import Callable
from itertools import count, zip_longest
from pathlib import Path

from playground.engines.base import Kind
from playground.errors import PlaygroundError
from playground.serving.options import ServeOptions
from playground.settings.loading import GGUF_TYPES

_FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|~)?[/\\]+(?:[^\s/\\'"]+[/\\]+)+""")


class UnknownModelError(PlaygroundError):
    """The model is not one of those on offer."""


def is_path(location: str) -> bool:
    if location.startswith(("/", ".", "~")) or "\\" in location or location[1:3] == ":/":
        return True
    return os.access(location, os.F_OK) or (location.lower().endswith(".gguf") and ":" not in location)


class ModelAccess:
    """A location is a hub id or a path, as it is loaded. An id is what clients call it."""

    def __init__(
        self, options: ServeOptions, default: Callable[[Kind], str | None], fixed: bool = False
    ) -> None:
        """With `fixed` nothing more is loaded, not even an offered model with another quantization."""
        self._options, self._default = options, default
        self.any_allowed = not fixed and (options.on_loopback or options.allow_any_model)
        self.fixed = fixed
        self._named: dict[Kind, list[str]] = {
            "text": options.model,
            "image": [options.image_model] if options.image_model else [],
        }
        locations = [*self._named["text"], *self._named["image"]]
        self._paths = set(filter(is_path, locations))
        self._ids: dict[str, str] = {}
        for location, name in zip_longest(locations, options.served_model_name[: len(options.model)]):
            self._ids.setdefault(location, name or self._free_id(location, locations))

    def ids(self, kind: Kind) -> dict[str, str]:
        """Each id with its location, the default first. Empty until an unnamed default is chosen."""
        if self._named[kind]:
            return {self._ids[location]: location for location in self._named[kind]}
        chosen = self._default(kind)
        renamed = self._options.served_model_name if kind == "text" else []
        return {next(iter(renamed), chosen): chosen} if chosen else {}

    def location(self, name: str) -> str:
        return (self.ids("image") | self.ids("text")).get(name, name)

    def public_id(self, name: str) -> str:
        ids = {location: public for public, location in (self.ids("image") | self.ids("text")).items()}
        return ids.get(name, name)

    def shown(self, location: str) -> str:
        """The name on the page. Only the machine's own user sees paths."""
        return self._ids[location] if location in self._paths and not self._options.on_loopback else location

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

    def redact(self, message: str) -> str:
        """The message with models' paths replaced by their ids, and other paths cut to their last part."""
        for path in sorted(self._paths, key=len, reverse=True):
            for spelling in (str(_resolved(path)), path):
                if len(Path(spelling).parts) > 1:
                    message = message.replace(spelling, self._ids[path])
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
