"""What the endpoints share: settings as arguments, and errors as gradio_client reports them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from playground.engines.base import SETTINGS, Kind
from playground.errors import PlaygroundError
from playground.settings.description import Control, controls
from playground.settings.images import PICTURES
from playground.settings.loading import Edition
from playground.settings.signatures import Function

EDITION = {"adapter": str | list[str] | None, "revision": str | None}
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


def take_edition(arguments: dict[str, Any]) -> Edition:
    """Removes the adapter and the revision from the arguments."""
    return Edition(**{name: arguments.pop(name, None) for name in EDITION})


@contextmanager
def errors_for_the_client() -> Iterator[None]:
    try:
        yield
    except PlaygroundError as error:
        raise gr.Error(str(error), print_exception=False) from None


def described_as(read: Callable[..., Any], result: Any) -> Callable[[Function], Function]:
    """An endpoint takes the name, the arguments and the help of `read`. `result` is what `predict` gives."""

    def describe(endpoint: Function) -> Function:
        signature = inspect.signature(read).replace(return_annotation=result)
        endpoint.__name__, endpoint.__doc__ = read.__name__, read.__doc__
        endpoint.__signature__ = signature  # type: ignore[attr-defined]
        endpoint.__annotations__ = read.__annotations__ | {"return": result}
        return endpoint

    return describe


def _annotation(control: Control) -> Any:
    if control.name in PICTURES:
        return gr.FileData | str
    own = _TYPES.get(control.kind, str)
    return own | str if control.can_be_off else own
