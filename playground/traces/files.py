"""Traces on disk. The JSON is the record, and an HTML export carries the same JSON inside it."""

import json
import re
from collections.abc import Iterator
from dataclasses import MISSING, fields
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from playground.errors import PlaygroundError
from playground.frames import Delta, FinishReason, Pictures, Record, Trace
from playground.settings.description import validate
from playground.settings.images import PICTURES, ImageSettings
from playground.settings.text import TextSettings

FORMAT, VERSION = "diffusion-playground-trace", 1
MAX_BYTES = 50_000_000
MAX_FRAMES = 100_000
EMBEDDING_TAG = '<script type="application/json" id="trace">'

_LIBRARIES = ("diffusion-playground", "torch", "transformers", "diffusers", "llama-cpp-python")
# Anything else could make a browser fetch from elsewhere, or a rerun open a path.
_PICTURE = re.compile(r"data:image/(png|jpeg|webp);base64,[A-Za-z0-9+/=]*")
_DEFAULTS = {field.name: field.default for field in fields(Delta) if field.default is not MISSING}


class _Document(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    model: str
    made_with: dict[str, str | int | bool | list[str] | dict[str, str] | None]
    prompt: str | list[int] | list[dict[str, str]]
    settings: dict[str, Any]
    prompt_tokens: NonNegativeInt
    finish_reason: FinishReason
    frames: list[Delta]


def delta_to_dict(delta: Delta) -> dict[str, Any]:
    """A frame as files and the player have it. Fields at their defaults are left out."""
    values = {name: getattr(delta, name) for name in _DEFAULTS}
    return {"step": delta.step} | {name: value for name, value in values.items() if value != _DEFAULTS[name]}


def to_json(trace: Trace) -> str:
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


def open_trace(path: str | PathLike[str]) -> Trace:
    """Read a saved JSON or HTML trace. This loads no model and runs no code."""
    try:
        with Path(path).open("rb") as file:
            return parse_trace(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise PlaygroundError(f"{Path(path).name} cannot be read: {error.strerror}.") from None


def parse_trace(content: bytes) -> Trace:
    if len(content) > MAX_BYTES:
        raise PlaygroundError(
            f"The file is too large for a trace, which has at most {MAX_BYTES // 10**6} MB."
        )
    raw = _read_json(content)
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise _not_a_trace()
    if type(raw.get("version")) is not int or raw["version"] < 1:
        raise _malformed("it has no format version")
    if raw["version"] > VERSION:
        raise PlaygroundError(
            f"This trace is from a newer version (format {raw['version']}, not {VERSION}). Upgrade."
        )
    try:
        document = _Document.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        raise _malformed(f"{'.'.join(map(str, first['loc']))[:80]}: {first['msg'].lower()}") from None
    _check_frames(document.frames)
    _check_settings(document)
    trace = Trace(document.model, document.prompt, document.settings, document.prompt_tokens, document.frames)
    trace.made_with, trace.finish_reason = Record(document.made_with), document.finish_reason
    return trace


def _read_json(content: bytes) -> Any:
    # This also reads what an editor or PowerShell has saved again, with a byte-order mark or as UTF-16.
    text = content.decode(json.detect_encoding(content), errors="replace").strip()
    if text.startswith("<"):
        text = text.partition(EMBEDDING_TAG)[2].partition("</script>")[0]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if FORMAT not in text[:200]:
            raise _not_a_trace() from None
        raise PlaygroundError(f"The trace is cut short or damaged: {error}. Save it again.") from None


def _check_frames(frames: list[Delta]) -> None:
    if not 0 < len(frames) <= MAX_FRAMES:
        raise _malformed(f"it has {len(frames)} frames, not from 1 to {MAX_FRAMES:,}")
    cell_count, elapsed = 0, 0.0
    for step, delta in enumerate(frames):
        if delta.step != step or delta.elapsed < elapsed or len(delta.unblurred) > step:
            raise _malformed(f"frame {step} is out of order")
        for position, _ in delta.cells:
            if not 0 <= position <= cell_count:
                raise _malformed(f"frame {step} has a cell at {position}, off the canvas")
            cell_count += position == cell_count
        elapsed = delta.elapsed
        if (delta.pictures is None) != (frames[0].pictures is None):
            raise _malformed(f"frame {step} is of another kind than the first")
        for pictures in (delta.pictures or Pictures(), *delta.unblurred):
            if not all(map(_PICTURE.fullmatch, pictures.samples + pictures.images)):
                raise _malformed(f"frame {step} has a picture that is not embedded")


def _check_settings(document: _Document) -> None:
    of_images = document.frames[0].pictures is not None
    try:
        validate(ImageSettings if of_images else TextSettings, document.settings)
    except PlaygroundError as error:
        raise _malformed(str(error).removesuffix(".")) from None
    for name in ("seed", "width", "height", "n") if of_images else ("seed", "length"):
        if type(document.settings.get(name)) is not int:
            raise _malformed(f"its settings lack {name}")
    if not all(
        _PICTURE.fullmatch(str(picture)) for picture in map(document.settings.get, PICTURES) if picture
    ):
        raise _malformed("its settings name a picture that is not embedded")
    if any(
        isinstance(message, dict) and message.keys() != {"role", "content"} for message in document.prompt
    ):
        raise _malformed("a message lacks its role or content")


def _library_versions() -> Iterator[tuple[str, str]]:
    for name in _LIBRARIES:
        try:
            yield name, version(name)
        except PackageNotFoundError:
            continue


def _not_a_trace() -> PlaygroundError:
    return PlaygroundError("This file is not a trace. Accepted: the JSON or HTML that the playground saves.")


def _malformed(cause: str) -> PlaygroundError:
    return PlaygroundError(f"The trace is malformed: {cause}.")
