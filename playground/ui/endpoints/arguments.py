"""What the endpoints share: settings as arguments, and errors as gradio_client reports them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from playground.engines.base import SETTINGS, Kind
from playground.errors import PlaygroundError
from playground.settings.description import Control, controls
from playground.settings.images import PICTURES
from playground.settings.loading import Variant

VARIANT = {"adapter": str | list[str] | None, "revision": str | None}
_TYPES: dict[str, Any] = {
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list[str],
    "object": dict[str, Any],
}


def keywords(kind: Kind) -> dict[str, Any]:
    """The annotations from which Gradio's API page describes the settings."""
    return {name: _annotation(control) | None for name, control in controls(SETTINGS[kind]).items()}


def take_variant(arguments: dict[str, Any]) -> Variant:
    """Removes the adapter and the revision from the arguments."""
    return Variant(**{name: arguments.pop(name, None) for name in VARIANT})


def _split_after(last: str, annotations: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    items, count = list(annotations.items()), list(annotations).index(last) + 1
    return dict(items[:count]), dict(items[count:])


@contextmanager
def errors_for_the_client() -> Iterator[None]:
    try:
        yield
    except PlaygroundError as error:
        raise gr.Error(str(error), print_exception=False) from None


def _annotation(control: Control) -> Any:
    if control.name in PICTURES:
        return gr.FileData | str
    own = _TYPES.get(control.kind, str)
    return own | str if control.can_be_off else own


# Callers may pass arguments by position, so newer settings go after an endpoint's own arguments.
FIRST_TEXT_KEYWORDS, LATER_TEXT_KEYWORDS = _split_after("canvas", keywords("text"))
