"""An image run in OpenAI's shapes."""

from asyncio import to_thread
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import time
from typing import Any

from PIL.Image import Resampling

from playground import data_uris
from playground.api.images.bodies import ImageBody
from playground.api.runs import Runs
from playground.api.sse import Event
from playground.frames import Frame
from playground.settings.images import PICTURES

_PARTIAL_IMAGES = 3


class ImageReply:
    def __init__(self, runs: Runs, body: ImageBody) -> None:
        self._runs, self._body, self._trace = runs, body, runs.traces[0]
        self._format = body.output_format or "png"
        self._size = self._trace.settings.width, self._trace.settings.height

    async def whole(self) -> dict[str, Any]:
        await self._runs.finish()
        files = await to_thread(self._files, self._trace.frames[-1])
        data = [self._picture(file) | {"seed": self._trace.settings.seed + i} for i, file in enumerate(files)]
        return {"created": int(time()), "data": data, **self._description(), **self._result()}

    async def events(self, kind: str) -> AsyncGenerator[Event | None, None]:
        """`kind` is image_generation or image_edit. With several pictures, each event names its own."""
        marks = self._steps_to_show()
        async with aclosing(self._runs.frames()) as frames:
            async for item in frames:
                frame = item[1] if item else None
                if frame and frame.delta.finish_reason:
                    fields = {"type": f"{kind}.completed", **self._result()}
                elif frame and frame.step in marks:
                    fields = {"type": f"{kind}.partial_image", "partial_image_index": marks.index(frame.step)}
                else:
                    yield None
                    continue
                fields |= {"created_at": int(time()), "quality": "auto", "step": frame.step}
                for index, file in enumerate(await to_thread(self._files, frame)):
                    yield fields | self._description() | {"index": index, "b64_json": file}

    def _picture(self, file: str) -> dict[str, Any]:
        if self._body.response_format == "url":  # the server keeps no files
            return {"url": f"data:image/{self._format};base64,{file}"}
        return {"b64_json": file}

    def _steps_to_show(self) -> list[int]:
        """Evenly spread over the steps before the last."""
        settings, asked = self._trace.settings, self._body.partial_images
        count = _PARTIAL_IMAGES if asked is None else asked
        total = int(settings.steps * (settings.strength or 1))
        return sorted({total * part // (count + 1) for part in range(1, count + 1)} - {0})

    def _files(self, frame: Frame) -> list[str]:
        pictures = frame.delta.pictures
        if pictures and frame.delta.finish_reason and self._format == "png":
            uris = list(pictures.images)
        else:
            quality = 100 if self._body.output_compression is None else self._body.output_compression
            size = self._size if frame.delta.finish_reason is None else frame.images[0].size
            resized = (image.resize(size, Resampling.BICUBIC) for image in frame.images)
            uris = [data_uris.from_image(image, self._format, quality=quality) for image in resized]
        return [uri.partition(",")[2] for uri in uris]

    def _description(self) -> dict[str, Any]:
        size = "{}x{}".format(*self._size)
        return {
            "model": self._runs.model,
            "size": size,
            "output_format": self._format,
            "background": "opaque",
        }

    def _result(self) -> dict[str, Any]:
        trace, tokens = self._trace, self._trace.usage.prompt_tokens
        usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
        usage |= {"input_tokens_details": {"text_tokens": tokens, "image_tokens": 0}}
        usage |= {"forward_passes": trace.usage.forward_passes}
        settings = {name: value for name, value in trace.settings.items() if name not in PICTURES}
        warning = {"warning": " ".join(trace.warnings)} if trace.warnings else {}
        return {"usage": usage, "settings": settings, **warning}
