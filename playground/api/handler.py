"""Hugging Face's inference requests: as a route for a container, and as a handler class."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from fastapi import Request as HttpRequest
from fastapi.responses import JSONResponse

from playground.api.errors import envelope, error_response
from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.text.fields import Fields
from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError, presentable
from playground.serving.backend import Backend
from playground.serving.options import ServeOptions
from playground.serving.registry import VISITOR
from playground.settings.description import validate


class EndpointHandler:
    """Loads the model at `path` once, or PLAYGROUND_MODEL if that is set. Concurrent calls are batched."""

    def __init__(self, path: str | PathLike[str] = "") -> None:
        options = validate(ServeOptions, {})
        if path and not options.model:
            options = validate(ServeOptions, {"model": [fspath(path)]})
        self._backend = Backend.of(options)
        self._backend.load(VISITOR).wait()

    def __call__(self, data: Any) -> dict[str, str]:
        try:
            return {"generated_text": self._generate(data)}
        except Exception as error:
            return {"error": str(presentable(error, "The request"))}

    def _generate(self, data: Any) -> str:
        asked = _read(data)
        with asked.fields.in_clients_words():
            trace = self._backend.submit(VISITOR, asked.request(self._backend.describe(VISITOR))).wait()
        assert trace
        return asked.echo + trace.text


def inference_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Text"])

    @router.post("/")
    async def infer(data: Annotated[dict[str, Any], Body()], http: HttpRequest) -> Response:
        """`inputs` and `parameters`, as Inference Endpoints' clients send them."""
        try:
            asked, choice = _read(data), choose_model(backend, http, None)
            with asked.fields.in_clients_words():
                model = await Runs.describe(backend, http, choice) if asked.fields.need_model else None
                runs = await Runs.begin(backend, http, choice, [asked.request(model)])
            [trace] = await runs.finish()
        except PlaygroundError as error:  # those clients expect a plain message
            body = json.dumps({"error": envelope(error)["error"]["message"]})
            return Response(body, error_response(error).status_code, media_type="application/json")
        return JSONResponse({"generated_text": asked.echo + trace.text})

    return router


@dataclass(frozen=True)
class _Asked:
    inputs: Any
    fields: Fields
    raw: bool
    echo: str

    def request(self, model: ModelDescription | None) -> Request:
        return Request(self.inputs, self.fields.settings(model), raw=self.raw, ceiling=self.fields.ceiling)


def _read(data: Any) -> _Asked:
    if not isinstance(data, Mapping) or data.get("inputs") is None:
        raise PlaygroundError('The body needs "inputs": text, a list of messages or a list of token ids.')
    if data.get("stream"):
        raise PlaygroundError("This request cannot be streamed. Leave stream out, or use /v1/completions.")
    inputs, parameters = data["inputs"], data.get("parameters") or {}
    if not isinstance(parameters, Mapping):
        raise PlaygroundError(f"parameters must be an object of settings; got {parameters!r:.80}.")
    parameters = dict(parameters)
    samples, echoes, raw = (_switch(parameters, name) for name in ("do_sample", "return_full_text", "raw"))
    if echoes and not isinstance(inputs, str):
        raise PlaygroundError("return_full_text needs inputs as text.")
    if samples is False:
        parameters["temperature"] = 0
    elif samples and parameters.get("temperature") is None:
        parameters["temperature"] = 1
    return _Asked(inputs, Fields(parameters), bool(raw), inputs if echoes else "")


def _switch(parameters: dict[str, Any], name: str) -> bool | None:
    value = parameters.pop(name, None)
    if not isinstance(value, bool | None):
        raise PlaygroundError(f"{name} must be true or false; got {value!r:.80}.", name)
    return value
