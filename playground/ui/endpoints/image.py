"""The /image endpoint for gradio_client."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr

from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.settings.description import validate
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.signatures import with_settings
from playground.ui.endpoints.text import keywords
from playground.ui.image_source import uploaded


def add_image_endpoint(service: Service) -> None:
    types = keywords(ImageSettings) | dict.fromkeys(PICTURES, gr.FileData | str | None)

    @with_settings(types)
    async def image(
        prompt: str = "", model: str | None = None, quantization: str | None = None, *values: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Generate pictures, one frame a step, as data URIs. The last frame has the results and settings."""
        try:
            settings = dict(zip(types, values, strict=False))
            settings |= {name: uploaded(settings.get(name), name) for name in PICTURES}
            validate(ImageSettings, settings)  # at once, and not after a download
            job = service.submit(Request(prompt, settings, kind="image"), model, quantization)
            async with aclosing(job.updates()) as updates:
                async for frames in updates:
                    for frame in frames:
                        result = job.trace.summary() if job.trace and frame.delta.finish_reason else {}
                        yield frame.to_dict() | result
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise PlaygroundError("The server ended the run, because it is shutting down.")
        except PlaygroundError as error:
            raise gr.Error(str(error), print_exception=False) from None

    gr.api(image, api_name="image")
