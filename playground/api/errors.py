"""OpenAI's error envelope, for everything that can go wrong in a route."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from playground.errors import InternalError, PlaygroundError, QueueFullError, presentable
from playground.serving.access import UnknownModelError
from playground.serving.jobs import NoGpuError, TimedOutError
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


def error_response(error: Exception) -> Response:
    status, body = _explain(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in _RETRY_AFTER:
        headers["Retry-After"] = _RETRY_AFTER[status]
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    # ASCII, since a message may quote input that is not valid Unicode.
    return Response(json.dumps(body), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return error_response(error)

    for kind in (PlaygroundError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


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
    place = str(path[0]) + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:])
    if first["type"] == "missing":
        return PlaygroundError(f"{place} is required.", str(path[0]))
    got = f"; got {first['input']!r:.80}" if isinstance(first["input"], str | int | float) else ""
    return PlaygroundError(f"{place}: {first['msg'].removeprefix('Value error, ')}{got}.", str(path[0]))
