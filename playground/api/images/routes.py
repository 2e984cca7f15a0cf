"""OpenAI's image generations and edits."""

from asyncio import Semaphore, to_thread
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from playground.api.images import uploads
from playground.api.images.bodies import ImageBody
from playground.api.images.replies import ImageReply
from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.sse import STREAMS, EventStream
from playground.engines.base import Request as RunRequest
from playground.engines.images.resolver import ImageResolver
from playground.errors import PlaygroundError
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice

_FILE = {"type": "string", "format": "binary"}
_UPLOADS = ("image", "image[]", "mask")
_UPLOADS_AT_ONCE = 2  # the others wait on the disk


def images_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Images"], responses=STREAMS)

    reading = Semaphore(_UPLOADS_AT_ONCE)

    async def respond(
        http: Request, body: ImageBody, choice: ModelChoice, settings: dict[str, Any], kind: str
    ) -> Response:
        with _naming_size(body):
            runs = await Runs.begin(backend, http, choice, [RunRequest(body.prompt, settings, kind="image")])
        reply = ImageReply(runs, body)
        if body.stream:
            return EventStream(runs, reply.events(kind), named=True)
        return JSONResponse(await reply.whole())

    @router.post("/v1/images/generations")
    async def create_image(body: ImageBody, http: Request) -> Response:
        """Make pictures from a prompt. Any image setting may be added to the body."""
        settings, choice = (
            body.settings(),
            choose_model(backend, http, body.model, body.quantization, "image"),
        )
        return await respond(http, body, choice, settings, "image_generation")

    @router.post("/v1/images/edits", openapi_extra={"requestBody": _form_description()})
    async def edit_image(http: Request) -> Response:
        """Repaint where the mask, or else the image, is transparent. If neither is, vary the whole image."""
        async with http.form() as form:
            body = _body(form)
            settings, parts = body.settings(), _parts(form)
            async with reading:
                await to_thread(lambda: uploads.check_headers(*map(_content, parts)))
            choice = choose_model(backend, http, body.model, body.quantization, "image")
            backend.service.check_room()
            model = await Runs.describe(backend, http, choice)
            if isinstance(model.resolver, ImageResolver):
                with _naming_size(body):
                    model.resolver.check(
                        backend.registry.public_id(model.info.name),
                        settings | {"image": parts[0]},
                        backend.caps,
                    )
            async with reading:
                backend.service.check_room()
                pictures = await to_thread(lambda: uploads.as_settings(*map(_content, parts)))
        return await respond(http, body, choice, settings | pictures, "image_edit")

    return router


@contextmanager
def _naming_size(body: ImageBody) -> Iterator[None]:
    try:
        yield
    except PlaygroundError as error:
        error.setting = "size" if body.size and error.setting in ("width", "height") else error.setting
        raise


def _form_description() -> dict[str, Any]:
    schema = ImageBody.model_json_schema()
    schema["properties"] |= {"image": _FILE, "mask": _FILE}
    return {
        "required": True,
        "content": {"multipart/form-data": {"schema": schema | {"required": ["image"]}}},
    }


def _body(form: FormData) -> ImageBody:
    try:
        return ImageBody.model_validate({name: v for name, v in form.items() if name not in _UPLOADS and v})
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None


def _parts(form: FormData) -> list[UploadFile | str]:
    """The image, and the mask if there is one."""
    images = [part for name in ("image", "image[]") for part in form.getlist(name) if part]
    masks = [part for part in form.getlist("mask") if part]
    if len(images) != 1 or masks[1:]:
        message = f"Send one image, and at most one mask, as multipart files; got {len(images)} images."
        raise PlaygroundError(message, "image")
    return [*images, *masks]


def _content(part: UploadFile | str) -> bytes | str:
    if isinstance(part, str):
        return part
    part.file.seek(0)
    return part.file.read()
