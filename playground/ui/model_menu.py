"""The models that a dropdown offers, on any tab."""

from typing import Any

import gradio as gr

from playground.engines.base import Kind
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.ui.visitors import caller

# What a dropdown shows until the default is known. No hub id has spaces.
AUTOMATIC = "Default for this machine"


def model_dropdown(backend: Backend, kind: Kind, render: bool = True) -> gr.Dropdown:
    """It has what anyone may see. `offered_models` gives a caller's own."""
    return gr.Dropdown(
        model_names(backend, kind),
        value=default_choice(backend, kind),
        label="Model",
        info=model_help(backend),
        allow_custom_value=True,
        interactive=True,
        render=render,
    )


def offered_models(backend: Backend, kind: Kind) -> dict[str, Any]:
    return gr.update(choices=model_names(backend, kind), info=model_help(backend))


def model_help(backend: Backend) -> str:
    may_type = backend.registry.allows_any(caller())
    return "Pick one, or type a hub id or a path." if may_type else "The models that are served here."


def default_choice(backend: Backend, kind: Kind) -> str:
    return next(iter(backend.registry.served_names(caller(), kind)), AUTOMATIC)


def model_names(backend: Backend, kind: Kind) -> list[str]:
    return [model["name"] for model in backend.models(caller(), kind)]


def model_choices(backend: Backend, kind: Kind, chosen: str) -> list[tuple[str, str]]:
    """Each with its size, and whether it fits and is cached. The chosen one's line says that already."""

    def with_outlook(name: str) -> str:
        return f"{name} · {backend.outlook(caller(), ModelChoice(name, kind=kind))}"

    return [(name if name == chosen else with_outlook(name), name) for name in model_names(backend, kind)]


def picked(value: str | None) -> str | None:
    """The name in a dropdown, or None for the default model."""
    return None if value in (None, AUTOMATIC) else str(value).strip() or None
