"""The endpoints for gradio_client."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

import gradio as gr
from pydantic import BaseModel

from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.service import Service, ShuttingDownError
from playground.settings import TextSettings, controls, validate
from playground.signatures import with_settings

_TYPES: dict[str, Any] = {"integer": int, "number": float, "boolean": bool, "array": list[str]}


def keywords(model: type[BaseModel]) -> dict[str, Any]:
    """The annotations from which Gradio's API page describes the settings."""
    types = {name: _TYPES.get(control.kind, str) for name, control in controls(model).items()}
    return {
        name: (kind | str if controls(model)[name].can_be_off else kind) | None
        for name, kind in types.items()
    }


def add_endpoints(service: Service) -> None:
    settings = keywords(TextSettings)

    async def stream(
        prompt: Any, model: str | None, quantization: str | None, values: Mapping[str, Any]
    ) -> AsyncIterator[dict[str, Any]]:
        try:
            validate(TextSettings, values)  # at once, and not after a download
            job = service.submit(Request(prompt, values), model, quantization)
            async with aclosing(job.updates()) as updates:
                async for frames in updates:
                    for frame in frames:
                        result = job.trace.summary() if job.trace and frame.delta.finish_reason else {}
                        yield frame.to_dict() | result
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise ShuttingDownError
        except PlaygroundError as error:
            raise gr.Error(str(error), print_exception=False) from None

    @with_settings(settings)
    async def generate(
        prompt: str | list[Any], model: str | None = None, quantization: str | None = None, *values: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Generate text, one frame a step. The last frame also has settings, usage and finish_reason."""
        async for frame in stream(prompt, model, quantization, dict(zip(settings, values, strict=False))):
            yield frame

    @with_settings(settings)
    async def chat(
        messages: list[dict[str, str]],
        model: str | None = None,
        quantization: str | None = None,
        *values: Any,
    ) -> AsyncIterator[dict[str, Any]]:
        """Answer a conversation of role and content messages, with the same frames as /generate."""
        async for frame in stream(messages, model, quantization, dict(zip(settings, values, strict=False))):
            yield frame

    async def models() -> list[dict[str, Any]]:
        """The models, and which of them are loaded."""
        return service.models() + service.models("image")

    for endpoint in (generate, chat, models):
        gr.api(endpoint, api_name=endpoint.__name__)
