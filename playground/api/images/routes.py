"""OpenAI's image generations and edits."""

from asyncio import to_thread
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from playground.api.images.bodies import ImageBody
from playground.api.images.replies import ImageReply
from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.sse import STREAMS, EventStream
from playground.engines.base import Request as RunRequest
from playground.errors import PlaygroundError
from playground.serving.service import Service
from playground.traces.image_files import open_mask, open_picture, transparent_part

_FILE = {"type": "string", "format": "binary"}
_UPLOADS = ("image", "image[]", "mask")


def images_router(service: Service) -> APIRouter:
    router = APIRouter(tags=["Images"], responses=STREAMS)

    async def respond(http: Request, body: ImageBody, settings: dict[str, Any], kind: str) -> Response:
        choice = choose_model(service, body.model, body.quantization, "image")
        try:
            runs = await Runs.begin(service, http, choice, [RunRequest(body.prompt, settings, kind="image")])
        except PlaygroundError as error:
            error.setting = "size" if body.size and error.setting in ("width", "height") else error.setting
            raise
        reply = ImageReply(runs, body)
        if body.stream:
            return EventStream(runs, reply.events(kind), named=True)
        return JSONResponse(await reply.whole())

    @router.post("/v1/images/generations")
    async def create_image(body: ImageBody, http: Request) -> Response:
        """Make pictures from a prompt. Any image setting may be added to the body."""
        return await respond(http, body, body.settings(), "image_generation")

    @router.post("/v1/images/edits", openapi_extra={"requestBody": _form_description()})
    async def edit_image(http: Request) -> Response:
        """Repaint where the mask, or else the image, is transparent. If neither is, vary the whole image."""
        async with http.form() as form:
            body = _body(form)
            settings = body.settings()
            images, masks = await _files(form, "image", "image[]"), await _files(form, "mask")
        if len(images) != 1 or masks[1:]:
            message = f"Send one image, and at most one mask, as multipart files; got {len(images)} images."
            raise PlaygroundError(message, "image")
        return await respond(http, body, settings | await to_thread(_pictures, *images, *masks), "image_edit")

    return router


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


async def _files(form: FormData, *names: str) -> list[bytes | str]:
    parts = [part for name in names for part in form.getlist(name) if part]
    return [await part.read() if isinstance(part, UploadFile) else part for part in parts]


def _pictures(image: bytes | str, mask: bytes | str | None = None) -> dict[str, Any]:
    picture = open_picture(image)
    marked = transparent_part(picture if mask is None else open_picture(mask, "mask"))
    if mask is not None and marked is None:
        message = "The mask marks nothing. Send a PNG that is transparent where the image is to be repainted."
        raise PlaygroundError(message, "mask")
    return {"image": picture, "mask": marked and open_mask(marked, picture.size)}
