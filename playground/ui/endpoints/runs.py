"""The endpoints that stream one run's frames, and the list of models."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import wraps
from typing import Any, NamedTuple

import gradio as gr

from playground.engines.base import ForkRequest, Request
from playground.serving.service import Service, ShuttingDownError
from playground.settings.images import PICTURES
from playground.settings.loading import AS_SERVED, Variant
from playground.settings.signatures import with_settings
from playground.traces.files import from_document, to_json
from playground.ui.endpoints.arguments import (
    FIRST_TEXT_KEYWORDS,
    LATER_TEXT_KEYWORDS,
    VARIANT,
    errors_for_the_client,
    keywords,
    take_variant,
)
from playground.ui.uploads import uploaded

_TEXT = FIRST_TEXT_KEYWORDS | {"with_trace": bool | None} | VARIANT | LATER_TEXT_KEYWORDS
_IMAGE = keywords("image") | VARIANT


class _Call(NamedTuple):
    """What an endpoint makes of its arguments."""

    request: Request
    model: str | None
    quantization: str | None
    with_trace: bool | None = None
    variant: Variant = AS_SERVED


def add_run_endpoints(service: Service) -> None:
    async def models() -> list[dict[str, Any]]:
        """The models, and which of them are loaded."""
        return service.models() + service.models("image")

    for read in (generate, chat, fork, image):
        gr.api(_streaming(service, read), api_name=read.__name__)
    gr.api(models, api_name="models")


@with_settings(_TEXT)
def generate(
    prompt: str | list[Any], model: str | None = None, quantization: str | None = None, *values: Any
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
    trace: dict[str, Any], step: int, pin: dict[str, Any] | None = None, remask: list[int] | None = None
) -> _Call:
    """Go on from a frame of a trace: what /generate gives with_trace, or a saved JSON file's content."""
    parent = from_document(trace)
    request = ForkRequest(parent=parent, step=step, pin=pin, remask=remask)
    return _Call(request, parent.model, parent.made_with.get("quantization"), with_trace=True)


@with_settings(_IMAGE)
def image(prompt: str = "", model: str | None = None, quantization: str | None = None, *values: Any) -> _Call:
    """Generate pictures, one frame a step, as data URIs. The last frame has the results and settings."""
    settings = dict(zip(_IMAGE, values, strict=False))
    settings |= {name: uploaded(settings.get(name), name) for name in PICTURES}
    variant = take_variant(settings)
    return _Call(Request(prompt, settings, kind="image"), model, quantization, variant=variant)


def _text_call(prompt: Any, model: str | None, quantization: str | None, values: Sequence[Any]) -> _Call:
    settings = dict(zip(_TEXT, values, strict=False))
    with_trace = settings.pop("with_trace", None)
    variant = take_variant(settings)
    return _Call(Request(prompt, settings), model, quantization, with_trace, variant)


def _streaming(service: Service, read: Callable[..., _Call]) -> Callable[..., Any]:
    """An endpoint with the arguments and the help of `read`."""

    @wraps(read)
    async def stream(*arguments: Any) -> AsyncGenerator[dict[str, Any], None]:
        with errors_for_the_client():
            call = await asyncio.to_thread(read, *arguments)  # a long trace would stall the event loop
            job = service.submit(call.request, call.model, call.quantization, call.variant)
            async with aclosing(job.updates()) as updates:
                async for frames in updates:
                    for frame in frames:
                        result = job.trace.summary() if job.trace and frame.delta.finish_reason else {}
                        if job.trace and result and call.with_trace:
                            result["trace"] = json.loads(await asyncio.to_thread(to_json, job.trace))
                        yield frame.to_dict() | result
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise ShuttingDownError

    stream.__annotations__ = read.__annotations__ | {"return": AsyncIterator[dict[str, Any]]}
    return stream
