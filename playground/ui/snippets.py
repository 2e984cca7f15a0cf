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
from playground.serving.backend import Backend
from playground.traces.trace import Trace
from playground.ui.visitors import caller

_ALWAYS_SHOWN = ("length", "steps", "block_length", "temperature", "seed")
_OPENAI_NAMES = {"length": "max_tokens", **{name: name for name in ("temperature", "seed", "top_p", "stop")}}
_KEY = "PLAYGROUND_API_KEY"
_IMPORT_OS = "import os\n"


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
    backend: Backend, model: ModelDescription, trace: Trace, quantization: str | None
) -> dict[str, Any]:
    """The box's value. Only the browser knows the server's address, so it fills that in."""
    options, address = backend.options, uuid4().hex
    prompt = trace.prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    as_offered = quantization in (None, options.quantization)
    settings = ({} if as_offered else {"quantization": quantization}) | needed_settings(model, trace.settings)
    call = {"model": backend.registry.public_id(trace.model), "messages": messages, **settings}
    adapters = list(trace.made_with.get("adapter") or ())
    as_served = adapters == backend.served_adapters(caller(), trace.model)
    call |= {} if as_served else {"adapter": adapters}
    writers = {"curl": _curl, "openai": _openai, "gradio_client": _gradio_client}
    code = {client: write(address, call, bool(options.api_key)) for client, write in writers.items()}
    return {"address": address, "code": code}


def needed_settings(model: ModelDescription, resolved: Mapping[str, Any]) -> dict[str, Any]:
    """The main settings, and of the others those that the model would not arrive at by itself."""
    settings = {
        name: value for name, value in resolved.items() if name in model.controls and value is not None
    }
    target = _resolved(model, settings)
    for name in reversed(list(settings)):
        rest = {other: value for other, value in settings.items() if other != name}
        with suppress(PlaygroundError):
            if name not in (*_ALWAYS_SHOWN, "canvas", "revise") and _resolved(model, rest) == target:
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
