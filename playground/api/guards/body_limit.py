"""Refuses a body that is too large, from its declared length or else as it arrives."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.api.errors import error_response
from playground.api.paths import route_path

MAX_BODY = 8 * 2**20
MAX_UPLOAD = 64 * 2**20
_UPLOAD_ROUTES = ("/v1/images/edits", "/gradio_api/upload")


class BodyLimit:
    """Starlette's own limit answers in plain text, which OpenAI's clients cannot read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit = MAX_UPLOAD if route_path(scope) in _UPLOAD_ROUTES else MAX_BODY
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise _too_large(limit)
            return message

        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            return await error_response(_too_large(limit))(scope, receive, send)
        return await self._app(scope, counted, send)


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request's body is too large. The limit is {limit // 2**20} MiB.")
