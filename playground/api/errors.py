"""The error envelopes of OpenAI and Anthropic, for everything that can go wrong in a route."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from playground.api.paths import route_path
from playground.errors import InternalError, PlaygroundError, QueueFullError, presentable
from playground.serving.jobs import NoGpuError, TimedOutError
from playground.serving.registry import UnknownModelError
from playground.serving.service import ShuttingDownError

_RETRY_AFTER = {429: "1", 503: "5"}


class BadKeyError(PlaygroundError):
    """The key is missing or wrong."""


class NotReadyError(PlaygroundError):
    """An offered model is loading, or has failed to."""


_STATUSES: dict[type[PlaygroundError], tuple[int, str]] = {
    BadKeyError: (401, "invalid_api_key"),
    UnknownModelError: (404, "model_not_found"),
    QueueFullError: (429, "queue_full"),
    NoGpuError: (429, "no_gpu"),
    InternalError: (500, "internal_error"),
    NotReadyError: (503, "model_not_ready"),
    ShuttingDownError: (503, "shutting_down"),
    TimedOutError: (504, "timeout"),
}
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}

_ANTHROPIC_TYPES = _TYPES | {403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_ANTHROPIC_TYPES |= {500: "api_error", 503: "overloaded_error", 504: "timeout_error"}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: ErrorDetail


def envelope(error: Exception) -> dict[str, Any]:
    """The body of an error reply, which is also the error event of a stream."""
    return _explain(error)[1]


def anthropic_envelope(error: Exception) -> dict[str, Any]:
    return _for_anthropic(*_explain(error))


class _ErrorResponse(Response):
    """The guards refuse before any route is chosen, so the path decides the envelope as it is sent."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if route_path(scope).startswith("/v1/messages"):
            self.body = json.dumps(_for_anthropic(self.status_code, json.loads(bytes(self.body)))).encode()
            self.headers["content-length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


def error_response(error: Exception) -> Response:
    status, body = _explain(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in _RETRY_AFTER:
        headers["Retry-After"] = _RETRY_AFTER[status]
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    # ASCII, since a message may quote input that is not valid Unicode.
    return _ErrorResponse(json.dumps(body), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.status_code in (404, 405):
            error = HTTPException(error.status_code, _no_such_route(app, request), error.headers)
        return error_response(error)

    for kind in (PlaygroundError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def _no_such_route(app: FastAPI, request: Request) -> str:
    paths = app.openapi()["paths"].items()
    routes = [
        f"{method.upper()} {path}" for path, methods in paths if path.startswith("/v1/") for method in methods
    ]
    asked = f"{request.method} {route_path(request.scope)!s:.100}"
    return f"There is no route {asked}. Under /v1 there are: {', '.join(routes)}."


def _for_anthropic(status: int, body: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "error",
        "error": body["error"] | {"type": _ANTHROPIC_TYPES.get(status, "invalid_request_error")},
    }


def _explain(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, HTTPException):
        status, code, message, param = error.status_code, None, error.detail, None
    else:
        known = _invalid(error) if isinstance(error, RequestValidationError) else error
        known = presentable(known, "The request")
        status, code = next((v for kind, v in _STATUSES.items() if isinstance(known, kind)), (400, None))
        message, param = str(known), known.setting
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _invalid(error: RequestValidationError) -> PlaygroundError:
    first = error.errors()[0]
    path = first["loc"][1:]
    if first["type"] == "json_invalid":
        return PlaygroundError(f"The body is not valid JSON: {first['ctx']['error']} at character {path[0]}.")
    if not path:
        return PlaygroundError("The body must be a JSON object, sent with Content-Type: application/json.")
    return invalid_field(first, path)


def invalid_field(first: Mapping[str, Any], path: Sequence[str | int]) -> PlaygroundError:
    """From the first of pydantic's errors."""
    place = str(path[0]) + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:])
    if first["type"] == "missing":
        return PlaygroundError(f"{place} is required.", str(path[0]))
    got = f"; got {first['input']!r:.80}" if isinstance(first["input"], str | int | float) else ""
    return PlaygroundError(f"{place}: {first['msg'].removeprefix('Value error, ')}{got}.", str(path[0]))
