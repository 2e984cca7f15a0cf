"""The models that a dropdown offers, on any tab."""

import gradio as gr

from playground.engines.base import Kind
from playground.serving.service import Service

# What a dropdown shows until the default is known. No hub id has spaces.
AUTOMATIC = "Default for this machine"


def model_dropdown(service: Service, kind: Kind, render: bool = True) -> gr.Dropdown:
    may_type = service.access.any_allowed
    return gr.Dropdown(
        model_names(service, kind),
        value=default_choice(service, kind),
        label="Model",
        info=model_help(may_type),
        allow_custom_value=True,
        interactive=True,
        render=render,
    )


def model_help(may_type: bool) -> str:
    return "Pick one, or type a hub id or a path." if may_type else "The models that are served here."


def default_choice(service: Service, kind: Kind) -> str:
    default = service.default_for(kind).chosen
    return default.name if default else AUTOMATIC


def model_names(service: Service, kind: Kind) -> list[str]:
    return [model["name"] for model in service.models(kind)]


def model_choices(service: Service, kind: Kind, chosen: str) -> list[tuple[str, str]]:
    """Each with its size, and whether it fits and is cached. The chosen one's line says that already."""
    names = model_names(service, kind)
    return [(name if name == chosen else f"{name} · {service.outlook(name, kind)}", name) for name in names]


def picked(value: str | None) -> str | None:
    """The name in a dropdown, or None for the default model."""
    return None if value in (None, AUTOMATIC) else str(value).strip() or None
