"""The handler for Hugging Face Inference Endpoints."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from playground.api.text.fields import Fields
from playground.engines.base import Request
from playground.errors import PlaygroundError, presentable
from playground.serving.options import ServeOptions
from playground.serving.service import Service
from playground.settings.description import validate


class EndpointHandler:
    """Loads the model at `path` once, or PLAYGROUND_MODEL if that is set. Concurrent calls are batched."""

    def __init__(self, path: str | PathLike[str] = "") -> None:
        options = validate(ServeOptions, {})
        if path and not options.model:
            options = validate(ServeOptions, {"model": [fspath(path)]})
        self._service = Service(options)
        self._service.load().wait()

    def __call__(self, data: Any) -> dict[str, str]:
        try:
            return {"generated_text": self._generate(data)}
        except Exception as error:
            return {"error": self._service.access.redact(str(presentable(error, "The request")))}

    def _generate(self, data: Any) -> str:
        if not isinstance(data, Mapping) or data.get("inputs") is None:
            raise PlaygroundError('The body needs "inputs": text, a list of messages or a list of token ids.')
        inputs, parameters = data["inputs"], data.get("parameters") or {}
        if not isinstance(parameters, Mapping):
            raise PlaygroundError(f"parameters must be an object of settings; got {parameters!r:.80}.")
        parameters = dict(parameters)
        samples, echoes, raw = (
            _switch(parameters, name) for name in ("do_sample", "return_full_text", "raw")
        )
        if echoes and not isinstance(inputs, str):
            raise PlaygroundError("return_full_text needs inputs as text.")
        if samples is False:
            parameters["temperature"] = 0
        elif samples and parameters.get("temperature") is None:
            parameters["temperature"] = 1

        fields = Fields(parameters)
        with fields.in_clients_words():
            request = Request(inputs, fields.settings(self._service.describe()), raw=bool(raw))
            trace = self._service.submit(request).wait()
        assert trace
        return (inputs if echoes else "") + trace.text


def _switch(parameters: dict[str, Any], name: str) -> bool | None:
    value = parameters.pop(name, None)
    if not isinstance(value, bool | None):
        raise PlaygroundError(f"{name} must be true or false; got {value!r:.80}.", name)
    return value
