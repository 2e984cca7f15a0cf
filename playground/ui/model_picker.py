"""Choosing a model, and the line that says how it is getting on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.base import Kind, ModelInfo
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.serving.service import DefaultModel, Service
from playground.settings.description import controls
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import format_bytes
from playground.ui.session import Latest

# What the picker shows until the default is known. No hub id has spaces.
AUTOMATIC = "Default for this machine"


def model_line() -> gr.HTML:
    template, script = asset("model-line.html"), asset("model-line.js")
    return gr.HTML(
        {"message": "Starting"}, html_template=template, js_on_load=script, apply_default_css=False
    )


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


async def show_loading(
    service: Service, kind: Kind, latest: Latest, model: str | None, quantization: str | None
) -> AsyncIterator[dict[str, Any]]:
    """Load the model, and yield values for the model line."""
    try:
        async with (
            latest.replace(lambda: service.load(model, quantization, kind)) as job,
            aclosing(job.updates()) as updates,
        ):
            card = await asyncio.to_thread(lambda: service.card_notice)
            async for _ in updates:
                if not job.done:
                    status = job.status
                    yield {
                        "tone": "busy",
                        "message": status.message,
                        "fraction": status.fraction,
                        "notice": card,
                    }
            if job.model:
                info, chosen = job.model.info, service.default_for(kind).chosen
                notices = (card, chosen.notice if chosen and chosen.name == info.name else None, info.notice)
                notice = " ".join(filter(None, notices))
                yield {"tone": "ready", "message": _describe(info), "notice": notice}
    except PlaygroundError as error:
        yield {"tone": "error", "message": str(error)}


def not_yet_loaded(model: str) -> dict[str, Any]:
    """The line after a trace has been opened."""
    return {
        "tone": "busy",
        "message": f"Recorded with {model}. Generate loads it if need be, and repeats the run.",
    }


def _describe(info: ModelInfo) -> str:
    family = ["autoregressive baseline, not diffusion"] if info.family == "autoregressive" else []
    precision = info.dtype if info.quantization == "none" else info.quantization
    return " · ".join([info.name, *family, info.device.upper(), precision, format_bytes(info.bytes_held)])
