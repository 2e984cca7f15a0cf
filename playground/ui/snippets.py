"""The current run as code: curl, openai and gradio_client."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.bundled import asset
from playground.engines.description import ModelDescription
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.serving.service import Service

_ALWAYS_SHOWN = ("length", "steps", "block_length", "temperature", "seed")
_OPENAI_NAMES = {"length": "max_tokens", **{name: name for name in ("temperature", "seed", "top_p", "stop")}}
_KEY = "PLAYGROUND_API_KEY"
_IMPORT_OS = "import os\n"
_OTHER_ADAPTERS = "# This answers with the server's own adapters. To name others, use gradio_client.\n"


def snippet_box() -> gr.HTML:
    """Like the player, a constant template whose value is only data."""
    return gr.HTML(
        {},
        html_template=asset("snippets/snippets.html"),
        css_template=asset("snippets/snippets.css"),
        js_on_load=asset("snippets/snippets.js"),
        apply_default_css=False,
    )


def snippets(
    service: Service, model: ModelDescription, trace: Trace, quantization: str | None
) -> dict[str, Any]:
    """The box's value. Only the browser knows the server's address, so it fills that in."""
    options, access, address = service.options, service.access, uuid4().hex
    prompt = trace.prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    location = access.location(trace.model)
    as_offered = quantization in (None, options.quantization)
    settings = ({} if as_offered else {"quantization": quantization}) | _needed(model, trace.settings)
    call = {"model": access.public_id(location), "messages": messages, **settings}
    adapters = list(trace.made_with.get("adapter") or ())
    as_served = adapters == [str(adapter) for adapter in service.served_adapters(trace.model)]
    warning, keyed = "" if as_served else _OTHER_ADAPTERS, bool(options.api_key)
    code = {
        "curl": warning + _curl(address, call, keyed),
        "openai": warning + _openai(address, call, keyed),
        "gradio_client": _gradio_client(address, call if as_served else call | {"adapter": adapters}, keyed),
    }
    return {"address": address, "code": code}


def _needed(model: ModelDescription, resolved: Mapping[str, Any]) -> dict[str, Any]:
    """The main settings, and of the others those that the model would not arrive at by itself."""
    settings = {
        name: value for name, value in resolved.items() if name in model.controls and value is not None
    }
    target = _resolved(model, settings)
    for name in reversed(list(settings)):
        rest = {other: value for other, value in settings.items() if other != name}
        with suppress(PlaygroundError):
            if name not in (*_ALWAYS_SHOWN, "canvas") and _resolved(model, rest) == target:
                settings = rest
    return settings


def _resolved(model: ModelDescription, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without the seed, which is drawn anew each time."""
    return {**model.resolve(settings), "seed": None}


def _curl(address: str, call: Mapping[str, Any], keyed: bool) -> str:
    fields = ",\n".join(
        f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in call.items()
    )
    parts = [
        f'curl "{address}/v1/chat/completions"',
        '-H "Content-Type: application/json"',
        *([f'-H "Authorization: Bearer ${_KEY}"'] if keyed else []),
        "-d " + shlex.quote(f"{{\n{fields}\n}}"),
    ]
    return " \\\n  ".join(parts)


def _openai(address: str, call: Mapping[str, Any], keyed: bool) -> str:
    names = {"model": "model", "messages": "messages", **_OPENAI_NAMES}
    arguments = {names[name]: value for name, value in call.items() if name in names}
    if extra := {name: value for name, value in call.items() if name not in names}:
        arguments["extra_body"] = extra
    key = f"os.environ['{_KEY}']" if keyed else "'unused'"
    return (
        f"{_IMPORT_OS if keyed else ''}from openai import OpenAI\n\n"
        f"client = OpenAI(base_url='{address}/v1', api_key={key})\n"
        f"reply = client.chat.completions.create(\n{_keywords(arguments)})\n"
        "print(reply.choices[0].message.content)"
    )


def _gradio_client(address: str, call: Mapping[str, Any], keyed: bool) -> str:
    headers = f", headers={{'X-API-Key': os.environ['{_KEY}']}}" if keyed else ""
    return (
        f"{_IMPORT_OS if keyed else ''}from gradio_client import Client\n\n"
        f"client = Client('{address}', verbose=False{headers})\n"
        f"result = client.predict(\n{_keywords({**call, 'api_name': '/chat'})})\n"
        "print(result['text'])"
    )


def _keywords(arguments: Mapping[str, Any]) -> str:
    return "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
