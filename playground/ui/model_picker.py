"""Choosing a model and its quantization."""

from typing import Any

import gradio as gr

from playground.engines.base import Kind
from playground.engines.description import ModelDescription
from playground.serving.default_model import DefaultModel
from playground.serving.service import Service
from playground.settings.description import controls
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import format_bytes

# What the picker shows until the default is known. No hub id has spaces.
AUTOMATIC = "Default for this machine"


def model_help(any_allowed: bool) -> str:
    return "Pick one, or type a hub id or a path." if any_allowed else "The models that are served here."


def model_dropdown(names: list[str], default: DefaultModel, any_allowed: bool) -> gr.Dropdown:
    return gr.Dropdown(
        names,
        value=default.chosen.name if default.chosen else AUTOMATIC,
        label="Model",
        info=model_help(any_allowed),
        allow_custom_value=True,
        interactive=True,
    )


def model_names(service: Service, kind: Kind) -> list[str]:
    return [model["name"] for model in service.models(kind)]


def model_choices(service: Service, kind: Kind, chosen: str) -> list[tuple[str, str]]:
    """Each with its size, and whether it fits and is cached. The chosen one's line says that already."""
    names = model_names(service, kind)
    return [(name if name == chosen else f"{name} · {service.outlook(name, kind)}", name) for name in names]


def quantization_dropdown(value: str) -> gr.Dropdown:
    """The other choices come with the model."""
    control = controls(LoadOptions)["quantization"]
    choices = list(dict.fromkeys(["none", value]))
    return gr.Dropdown(
        choices, value=value, label=control.label, info=control.help, filterable=False, interactive=True
    )


def offer_quantizations(service: Service, model: ModelDescription) -> dict[str, Any]:
    """Each is labelled with the model's size in it. Its value is the scheme alone."""
    access, held = service.access, model.info.quantization
    choices = [
        (f"{scheme} · {format_bytes(size)}", scheme)
        for scheme, size in model.sizes.items()
        if access.any_allowed or scheme not in GGUF_TYPES or scheme == held
    ]
    return gr.update(choices=choices, visible=len(choices) > 1 or not access.fixed)


def name_quantization(scheme: str) -> dict[str, Any]:
    """For a model that is named and not yet loaded."""
    return gr.update(value=scheme, choices=list(dict.fromkeys(["none", scheme])))


def picked(value: str | None) -> str | None:
    return None if value in (None, AUTOMATIC) else str(value).strip() or None
