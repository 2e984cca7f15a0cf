"""The line that says how the chosen model is getting on."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.description import ModelDescription
from playground.serving.backend import Backend
from playground.serving.jobs import Job
from playground.status import format_bytes
from playground.ui.visitors import caller


def model_line() -> gr.HTML:
    template, script = asset("model-line.html"), asset("model-line.js")
    return gr.HTML(
        {"message": "Starting"}, html_template=template, js_on_load=script, apply_default_css=False
    )


async def loading_lines(backend: Backend, load: Job) -> AsyncGenerator[dict[str, Any], None]:
    card = await asyncio.to_thread(backend.card_notice, caller())
    async with aclosing(load.updates()) as updates:
        async for _ in updates:
            if not load.done:
                status = load.status
                yield {
                    "tone": "busy",
                    "message": status.message,
                    "fraction": status.fraction,
                    "notice": card,
                    "cancellable": status.stage == "downloading",
                }
    if load.model:
        yield await ready_line(backend, load.model)


async def ready_line(backend: Backend, model: ModelDescription) -> dict[str, Any]:
    info, chosen = model.info, backend.registry.chosen_default(model.info.kind)
    card = await asyncio.to_thread(backend.card_notice, caller())
    notices = (card, chosen.notice if chosen and chosen.name == info.name else None, info.notice)
    parts = [
        " + ".join([info.name, *info.adapter]),
        *(["autoregressive baseline, not diffusion"] if info.family == "autoregressive" else []),
        info.device.upper(),
        info.dtype if info.quantization == "none" else info.quantization,
        format_bytes(info.bytes_held),
    ]
    return {"tone": "ready", "message": " · ".join(parts), "notice": " ".join(filter(None, notices))}


def not_yet_loaded(model: str) -> dict[str, Any]:
    """The line after a run has been opened."""
    return {"tone": "busy", "message": f"Recorded with {model}. Generate loads it if need be."}
