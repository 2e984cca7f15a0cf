"""Finds, among the models that a page offers, the one that made a saved picture."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.models.spec import ModelSpec
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.settings.adapters import Adapter
from playground.settings.description import validate
from playground.settings.loading import Edition, LoadOptions
from playground.ui.model_menu import model_names
from playground.ui.visitors import caller


class Maker(NamedTuple):
    choice: ModelChoice | None  # None leaves the page's model as it is
    notes: list[str]


def find_maker(backend: Backend, saved: Mapping[str, Any], current: str | None) -> Maker:
    """A file from elsewhere must not start the download of any model or adapter that it likes.

    So the model is one with the picture's fingerprint, or a listed one with its whole hub id.
    """
    made_by, fingerprint = saved.get("model"), saved.get("fingerprint")
    if not made_by:
        return Maker(None, [])
    options = validate(LoadOptions, {name: saved.get(name) for name in ("quantization", "adapter")})
    by_name = None
    for name in dict.fromkeys(filter(None, [current, *model_names(backend, "image")])):
        adapters, notes = _known_adapters(backend, name, options.adapter)
        choice = ModelChoice(name, options.quantization, "image", Edition(adapters))
        with suppress(PlaygroundError):  # the caller may not use it like that, or its files have gone
            spec = backend.registry.spec(caller(), choice._replace(quantization=None))
            own = _fingerprint(backend, choice, spec) if fingerprint else None
            if own and own == fingerprint:
                return Maker(choice, notes)
            if made_by in (name, spec.label) and (name in (current, made_by) or not spec.source.is_local):
                differs = (
                    [f"It was made from other files than {spec.label} has here."] if own and not notes else []
                )
                by_name = by_name or Maker(choice, notes + differs)
    return by_name or Maker(None, [f"It was made by {made_by!r:.100}; choose that under Model to use it."])


def _known_adapters(backend: Backend, model: str, used: Iterable[str]) -> tuple[list[str], list[str]]:
    """Those that the page offers, and a sentence on each of the others."""
    known = {Adapter.parse(name).stem: name for name in backend.adapters(caller(), model, "image")}
    adapters, notes = [], []
    for adapter in map(Adapter.parse, used):
        if adapter.stem in known:
            adapters.append(str(Adapter(known[adapter.stem], adapter.weight)))
        else:
            notes.append(f"It used the adapter {str(adapter)!r:.100}; add that under More settings.")
    return adapters, notes


def _fingerprint(backend: Backend, choice: ModelChoice, spec: ModelSpec) -> str | None:
    """None where only the hub could tell."""
    from playground.models.files import find_files

    if loaded := backend.describe(caller(), choice):
        return loaded.info.fingerprint
    is_local = spec.source.is_local and all(adapter.source.is_local for adapter in spec.adapters)
    return find_files(spec).fingerprint() if is_local else None
