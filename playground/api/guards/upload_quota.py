"""Bounds what visitors' uploads hold of the disk. The page keeps each upload for about an hour."""

from collections import deque
from dataclasses import dataclass
from time import monotonic

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.api.errors import error_response
from playground.api.paths import route_path
from playground.serving.options import UPLOADS_KEPT
from playground.serving.registry import VISITOR_COOKIE, caller_of

FOR_ONE, FOR_ALL = 256 * 2**20, 2**30
_PER_FILE = 8192  # bytes: each has a folder of its own, and takes at least a block


@dataclass
class _Upload:
    visitor: str
    began: float
    size: int = 0


class UploadQuota:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._uploads: deque[_Upload] = deque()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope.get("method") != "POST"
            or route_path(scope) != "/gradio_api/upload"
            or caller_of(scope).is_owner
        ):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        address = connection.client.host if connection.client else ""
        upload = _Upload(connection.cookies.get(VISITOR_COOKIE, address)[:64], monotonic(), _PER_FILE)
        if refusal := self._refusal(
            upload.visitor, int(connection.headers.get("content-length", 0)) + _PER_FILE
        ):
            return await error_response(refusal)(scope, receive, send)
        self._uploads.append(upload)

        async def counted() -> Message:
            message = await receive()
            body = message.get("body", b"")
            size = len(body) + _PER_FILE * body.count(b"filename=")
            if refusal := self._refusal(upload.visitor, size):
                raise refusal
            upload.size += size
            return message

        return await self._app(scope, counted, send)

    def _refusal(self, visitor: str, more: int) -> HTTPException | None:
        while self._uploads and monotonic() - self._uploads[0].began > sum(UPLOADS_KEPT):
            self._uploads.popleft()
        if more + sum(one.size for one in self._uploads if one.visitor == visitor) > FOR_ONE:
            limit = f"A visitor may upload {FOR_ONE // 2**20} MiB an hour"
        elif more + sum(one.size for one in self._uploads) > FOR_ALL:
            limit = f"Visitors may upload {FOR_ALL // 2**20} MiB an hour between them"
        else:
            return None
        return HTTPException(413, f"{limit}, and this would be more. Try again later.")
