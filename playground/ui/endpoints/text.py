"""The endpoints for gradio_client."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import Any

import gradio as gr
from pydantic import BaseModel

from playground.engines.base import ForkRequest, Request
from playground.errors import PlaygroundError
from playground.serving.service import Service, ShuttingDownError
from playground.settings.description import controls, validate
from playground.settings.signatures import with_settings
from playground.settings.text import TextSettings
from playground.traces.files import parse_trace, to_json

_TYPES: dict[str, Any] = {"integer": int, "number": float, "boolean": bool, "array": list[str]}


def keywords(model: type[BaseModel]) -> dict[str, Any]:
    """The annotations from which Gradio's API page describes the settings."""
    types = {name: _TYPES.get(control.kind, str) for name, control in controls(model).items()}
    return {
        name: (kind | str if controls(model)[name].can_be_off else kind) | None
        for name, kind in types.items()
    }


def add_endpoints(service: Service) -> None:
    settings = keywords(TextSettings) | {"with_trace": bool | None}

    async def stream(
        request: Callable[[], Request], model: str | None, quantization: str | None, with_trace: bool | None
    ) -> AsyncGenerator[dict[str, Any], None]:
        try:
            job = service.submit(request(), model, quantization)
            async with aclosing(job.updates()) as updates:
                async for frames in updates:
                    for frame in frames:
                        result = job.trace.summary() if job.trace and frame.delta.finish_reason else {}
                        if job.trace and result and with_trace:
                            result["trace"] = json.loads(to_json(job.trace))
                        yield frame.to_dict() | result
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise ShuttingDownError
        except PlaygroundError as error:
            raise gr.Error(str(error), print_exception=False) from None

    def text(
        prompt: Any, model: str | None, quantization: str | None, values: Sequence[Any]
    ) -> aclosing[AsyncGenerator[dict[str, Any], None]]:
        given = dict(zip(settings, values, strict=False))
        with_trace = given.pop("with_trace", None)

        def request() -> Request:
            validate(TextSettings, given)  # at once, and not after a download
            return Request(prompt, given)

        return aclosing(stream(request, model, quantization, with_trace))

    @with_settings(settings)
    async def generate(
        prompt: str | list[Any], model: str | None = None, quantization: str | None = None, *values: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Generate text, one frame a step. The last frame also has settings, usage and finish_reason."""
        async with text(prompt, model, quantization, values) as frames:
            async for frame in frames:
                yield frame

    @with_settings(settings)
    async def chat(
        messages: list[dict[str, str]],
        model: str | None = None,
        quantization: str | None = None,
        *values: Any,
    ) -> AsyncIterator[dict[str, Any]]:
        """Answer a conversation of role and content messages, with the same frames as /generate."""
        async with text(messages, model, quantization, values) as frames:
            async for frame in frames:
                yield frame

    async def fork(
        trace: dict[str, Any], step: int, pin: dict[str, Any] | None = None, remask: list[int] | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        """Go on from a frame of a trace: what /generate gives with_trace, or a saved JSON file's content."""
        try:
            parent = parse_trace(json.dumps(trace).encode())
        except PlaygroundError as error:
            raise gr.Error(str(error), print_exception=False) from None
        request = ForkRequest(parent=parent, step=step, pin=pin, remask=remask)
        async with aclosing(
            stream(lambda: request, parent.model, parent.made_with.get("quantization"), True)
        ) as frames:
            async for frame in frames:
                yield frame

    async def models() -> list[dict[str, Any]]:
        """The models, and which of them are loaded."""
        return service.models() + service.models("image")

    for endpoint in (generate, chat, fork, models):
        gr.api(endpoint, api_name=endpoint.__name__)
