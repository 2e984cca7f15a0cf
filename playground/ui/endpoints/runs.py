"""The endpoints that stream one run's frames, and the list of models."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

import gradio as gr

from playground.engines.base import ForkRequest, Request
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.serving.service import ShuttingDownError
from playground.settings.images import PICTURES
from playground.settings.signatures import with_settings
from playground.traces.document import to_json
from playground.traces.export import data_uri
from playground.traces.files import from_document
from playground.traces.trace import Trace
from playground.ui.endpoints.arguments import (
    EDITION,
    described_as,
    errors_for_the_client,
    keywords,
    take_edition,
)
from playground.ui.uploads import uploaded
from playground.ui.visitors import caller

_TEXT = keywords("text") | {"with_trace": bool | None} | EDITION
_IMAGE = keywords("image") | {"with_trace": bool | None} | EDITION


class _Call(NamedTuple):
    """What an endpoint makes of its arguments."""

    request: Request
    choice: ModelChoice
    with_trace: bool | None = None


def add_run_endpoints(backend: Backend) -> None:
    async def models() -> list[dict[str, Any]]:
        """The models, and which of them are loaded."""
        return backend.models(caller()) + backend.models(caller(), "image")

    for read in (generate, chat, fork, image):
        gr.api(_streaming(backend, read), api_name=read.__name__)
    gr.api(models, api_name="models")


@with_settings(_TEXT)
def generate(
    prompt: str | list[Any] = "", model: str | None = None, quantization: str | None = None, *values: Any
) -> _Call:
    """Generate text, one frame a step. The last frame also has settings, usage and finish_reason."""
    return _text_call(prompt, model, quantization, values)


@with_settings(_TEXT)
def chat(
    messages: list[dict[str, Any]], model: str | None = None, quantization: str | None = None, *values: Any
) -> _Call:
    """Answer a conversation of role and content messages, with the same frames as /generate."""
    return _text_call(messages, model, quantization, values)


def fork(
    trace: dict[str, Any],
    step: int,
    pin: dict[str, Any] | None = None,
    remask: list[int] | None = None,
    seed: int | None = None,
    prompt: str | None = None,
    negative_prompt: str | None = None,
    guidance_scale: float | None = None,
) -> _Call:
    """Go on from a frame of a trace: what a call gives with_trace, or a saved JSON file's content.

    pin and remask are for texts. The prompts and guidance_scale are for pictures.
    """
    parent = from_document(trace)
    changes = {"seed": seed, "negative_prompt": negative_prompt, "guidance_scale": guidance_scale}
    if parent.kind == "text" and any(
        value is not None for value in (prompt, negative_prompt, guidance_scale)
    ):
        raise PlaygroundError("A text is forked with pin, remask and seed. Leave the other changes out.")
    request = ForkRequest(
        settings=changes if parent.kind == "image" else {"seed": seed},
        kind=parent.kind,
        parent=parent,
        step=step,
        pin=pin,
        remask=remask,
        new_prompt=prompt,
    )
    return _Call(request, ModelChoice(parent.model, parent.made_with.get("quantization")), with_trace=True)


@with_settings(_IMAGE)
def image(prompt: str = "", model: str | None = None, quantization: str | None = None, *values: Any) -> _Call:
    """Generate pictures, one frame a step, as data URIs. The last frame has the results and settings."""
    settings = dict(zip(_IMAGE, values, strict=False))
    settings |= {name: uploaded(settings.get(name), name) for name in PICTURES}
    with_trace = settings.pop("with_trace", None)
    choice = ModelChoice(model, quantization, edition=take_edition(settings))
    return _Call(Request(prompt, settings, kind="image"), choice, with_trace)


def _text_call(prompt: Any, model: str | None, quantization: str | None, values: Sequence[Any]) -> _Call:
    settings = dict(zip(_TEXT, values, strict=False))
    with_trace = settings.pop("with_trace", None)
    choice = ModelChoice(model, quantization, edition=take_edition(settings))
    return _Call(Request(prompt, settings, keeps_candidates=bool(with_trace)), choice, with_trace)


def _morph_files(trace: Trace) -> dict[str, str]:
    return {name: data_uri(trace, file_format) for name, file_format in (("strip", "png"), ("gif", "gif"))}


def _streaming(backend: Backend, read: Callable[..., _Call]) -> Callable[..., Any]:
    """An endpoint with the arguments and the help of `read`."""

    @described_as(read, dict[str, Any])
    async def stream(*arguments: Any) -> AsyncGenerator[dict[str, Any], None]:
        with errors_for_the_client():
            call = await asyncio.to_thread(read, *arguments)  # a long trace would stall the event loop
            job = backend.submit(caller(), call.request, call.choice)
            async with aclosing(job.updates()) as updates:
                async for frames in updates:
                    for frame in frames:
                        result = job.trace.summary() if job.trace and frame.delta.finish_reason else {}
                        if job.trace and result and call.with_trace:
                            result["trace"] = json.loads(await asyncio.to_thread(to_json, job.trace))
                        if job.trace and result and job.trace.settings.get("morph"):
                            result |= await asyncio.to_thread(_morph_files, job.trace)
                        yield frame.to_dict() | result
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise ShuttingDownError

    return stream
