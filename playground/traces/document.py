"""A trace as JSON, which is the record. An HTML export carries the same JSON inside it."""

import json
from collections.abc import Iterator
from dataclasses import MISSING, fields
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from playground.frames import Delta, RunRecord

FORMAT, VERSION = "diffusion-playground-trace", 1
MAX_BYTES = 50_000_000
EMBEDDING_TAG = '<script type="application/json" id="trace">'

_LIBRARIES = ("diffusion-playground", "torch", "transformers", "diffusers", "llama-cpp-python")
_DEFAULTS = {field.name: field.default for field in fields(Delta) if field.default is not MISSING}


def delta_to_dict(delta: Delta) -> dict[str, Any]:
    """A frame as files and the player have it. Fields at their defaults are left out."""
    values = {name: getattr(delta, name) for name in _DEFAULTS}
    return {"step": delta.step} | {name: value for name, value in values.items() if value != _DEFAULTS[name]}


def to_json(trace: RunRecord) -> str:
    frames = list(trace.frames)  # a live run may still be growing
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": trace.model,
        "made_with": {"libraries": dict(_library_versions())} | trace.made_with,
        "prompt": trace.prompt,
        "settings": trace.settings,
        "prompt_tokens": trace.usage.prompt_tokens,
        "finish_reason": frames[-1].delta.finish_reason or "cancelled",
        "frames": [delta_to_dict(frame.delta) for frame in frames],
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _library_versions() -> Iterator[tuple[str, str]]:
    for name in _LIBRARIES:
        try:
            yield name, version(name)
        except PackageNotFoundError:
            continue
