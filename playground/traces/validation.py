"""Checks what a trace file holds. It stops at the first fault, so a bad file costs no more than a good."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from playground.data_uris import EMBEDDED
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, FinishReason, Pictures, Record
from playground.settings.description import validate
from playground.settings.images import MAX_SIDE, PICTURES, ImageSettings
from playground.settings.text import TextSettings
from playground.traces.trace import Trace

MAX_FRAMES = 100_000

_MOST_PIXELS = (2 * MAX_SIDE) ** 2


@dataclass
class _Heading:
    model: str
    made_with: dict[str, str | int | bool | list[str] | dict[str, str] | None]
    prompt: str | list[int] | list[dict[str, Any]]
    settings: dict[str, Any]
    prompt_tokens: NonNegativeInt
    finish_reason: FinishReason


def checked_trace(document: dict[str, Any]) -> Trace:
    heading: _Heading = _read(_Heading, document, ())
    frames = document.get("frames")
    if not isinstance(frames, list):
        raise malformed("frames must be a list")
    if not 0 < len(frames) <= MAX_FRAMES:
        raise malformed(f"it has {len(frames)} frames, not from 1 to {MAX_FRAMES:,}")
    if not isinstance(frames[0], dict):
        raise malformed("frame 0 is not an object")
    of_images = frames[0].get("pictures") is not None
    if of_images:
        _check_embedded(0, _read_frame(0, frames[0], length=0))
    _check_heading(heading, of_images)
    deltas = _deltas(frames, heading.settings, of_images)
    trace = Trace(heading.model, heading.prompt, heading.settings, heading.prompt_tokens, deltas)
    trace.made_with, trace.finish_reason = Record(heading.made_with), heading.finish_reason
    return trace


def malformed(cause: str) -> PlaygroundError:
    return PlaygroundError(f"The trace is malformed: {cause:.600}.")


def _check_heading(heading: _Heading, of_images: bool) -> None:
    settings = heading.settings
    try:
        validate(ImageSettings if of_images else TextSettings, settings)
    except PlaygroundError as error:
        raise malformed(str(error).removesuffix(".")) from None
    for name in ("seed", "width", "height", "n") if of_images else ("seed", "length"):
        if type(settings.get(name)) is not int:
            raise malformed(f"its settings lack {name}")
    if not all(EMBEDDED.fullmatch(str(picture)) for picture in map(settings.get, PICTURES) if picture):
        raise malformed("its settings name a picture that is not embedded")
    messages = heading.prompt if isinstance(heading.prompt, list) else []
    for message in messages:
        if isinstance(message, dict):
            _check_message(message)


def _check_message(message: dict[str, Any]) -> None:
    if not (isinstance(message.get("role"), str) and isinstance(message.get("content"), str | list)):
        raise malformed("a message lacks its role or content")
    for part in _listed(message["content"]):
        match part:
            case {"type": "text", "text": str()} if len(part) == 2:
                pass
            case {"type": "image", "image": str(picture)} if len(part) == 2 and EMBEDDED.fullmatch(picture):
                pass
            case _:
                raise malformed("a message has a part that is neither text nor an embedded picture")


def _deltas(frames: list[Any], settings: dict[str, Any], of_images: bool) -> Iterator[Delta]:
    length = 0 if of_images else settings["length"]
    cell_count, elapsed = 0, 0.0
    for step, frame in enumerate(frames):
        delta = _read_frame(step, frame, length)
        if delta.step != step or delta.elapsed < elapsed or len(delta.unblurred) > step:
            raise malformed(f"frame {step} is out of order")
        for position, _ in delta.cells:
            if not 0 <= position <= min(cell_count, length - 1):
                raise malformed(f"frame {step} has a cell at {position}, off the canvas")
            cell_count += position == cell_count
        if not (min(delta.span) >= 0 and delta.span[1] <= length and 0 <= (delta.end or 0) <= length):
            raise malformed(f"frame {step} has a span or an end off the canvas")
        if (delta.pictures is not None) != of_images or (delta.unblurred and not of_images):
            raise malformed(f"frame {step} is of another kind than the first")
        if of_images:
            _check_embedded(step, delta)
            _check_pictures(step, delta, settings["n"])
        elapsed = delta.elapsed
        yield delta


def _read_frame(step: int, frame: Any, length: int) -> Delta:
    if isinstance(frame, dict):
        cells = _listed(frame.get("cells"))
        if len(cells) > length:
            raise malformed(f"frame {step} has {len(cells):,} cells, and the length is {length:,}")
        # pydantic would make an error of each item too many.
        rows: list[tuple[Any, Any]] = [(cell, Cell) for pair in cells for cell in _listed(pair)[1:2]]
        rows += [(shown, Pictures) for shown in (frame.get("pictures"), *_listed(frame.get("unblurred")))]
        if any(isinstance(row, list | dict) and len(row) > len(kind._fields) for row, kind in rows):
            raise malformed(f"frame {step} has a cell or pictures with too many fields")
    delta: Delta = _read(Delta, frame, ("frames", step))
    return delta


def _check_embedded(step: int, delta: Delta) -> None:
    for pictures in (delta.pictures or Pictures(), *delta.unblurred):
        if not all(map(EMBEDDED.fullmatch, pictures.samples + pictures.images)):
            raise malformed(f"frame {step} has a picture that is not embedded")


def _check_pictures(step: int, delta: Delta, count: int) -> None:
    """Their headers alone, since a few kilobytes can unpack to gigabytes."""
    from playground.traces.image_files import pixels_in

    for pictures in (delta.pictures or Pictures(), *delta.unblurred):
        if max(len(pictures.samples), len(pictures.images)) > count:
            raise malformed(f"frame {step} has more pictures than its n of {count}")
        try:
            largest = max(map(pixels_in, pictures.samples + pictures.images), default=0)
        except PlaygroundError:
            raise malformed(f"frame {step} has a picture that is damaged or too large") from None
        if largest > _MOST_PIXELS:
            raise malformed(f"frame {step} has a picture of {largest:,} pixels, larger than any run makes")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _read(kind: type, value: Any, place: tuple[str | int, ...]) -> Any:
    try:
        return _validator(kind).validate_python([value])[0]
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (*place, *first["loc"][1:])))
        raise malformed(f"{where:.80}: {first['msg'].lower()}") from None


@cache
def _validator(kind: Any) -> SchemaValidator:
    # In a list, since a dataclass on its own takes no config.
    schema = TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False)).core_schema
    return SchemaValidator(_failing_fast(schema), {"allow_inf_nan": False})


def _failing_fast(schema: Any) -> Any:
    """pydantic's FailFast on every collection, without frames.py having to know of pydantic."""
    if isinstance(schema, list):
        return list(map(_failing_fast, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: _failing_fast(value) for key, value in schema.items()}
    return inner | {"fail_fast": True} if schema.get("type") in ("list", "tuple", "dict") else inner
