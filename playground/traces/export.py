"""A trace as the bytes of a JSON, HTML or GIF file."""

import json
from os import PathLike
from pathlib import Path
from string import Template

from playground import data_uris
from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.frames import Trace
from playground.traces import feed
from playground.traces.atomic import write_atomically
from playground.traces.files import EMBEDDING_TAG, MAX_BYTES, to_json
from playground.traces.reading import reading

MEDIA_TYPES = {"json": "application/json", "html": "text/html", "gif": "image/gif"}


def format_of(path: str | PathLike[str]) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in MEDIA_TYPES:
        raise PlaygroundError(f"A trace is saved as .json, .html or .gif; got {Path(path).name!r}.")
    return suffix


def export(trace: Trace, file_format: str) -> bytes:
    if file_format == "gif":
        from playground.traces.gif import to_gif

        return to_gif(trace)
    content = (to_html(trace) if file_format == "html" else to_json(trace)).encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        sizes = f"would take {len(content) // 10**6} MB, and the limit is {MAX_BYTES // 10**6} MB"
        raise PlaygroundError(f"This trace {sizes}. Save a GIF, or use fewer steps or images.")
    return content


def save_trace(trace: Trace, path: str | PathLike[str]) -> None:
    write_atomically(path, export(trace, format_of(path)))


def save_images(trace: Trace, path: str | PathLike[str]) -> list[Path]:
    pictures, target = trace.frames[-1].delta.pictures, Path(path)
    if not pictures or trace.finish_reason != "stop":
        raise PlaygroundError("Only a finished image run has images to save.")
    if target.suffix.lower() != ".png":
        raise PlaygroundError(f"Images are saved as .png; got {target.name!r}.")
    numbered = [target.with_stem(f"{target.stem}-{i + 1}") for i in range(len(pictures.images))]
    paths = numbered if numbered[1:] else [target]
    for file, uri in zip(paths, pictures.images, strict=True):
        write_atomically(file, data_uris.to_bytes(uri))
    return paths


def to_html(trace: Trace) -> str:
    start = {"type": "start", **feed.heading(trace), "label": feed.recording_label(trace)}
    start["reading"] = reading(trace.text)
    return Template(asset("export.html")).substitute(
        trace=f"{EMBEDDING_TAG}{feed.inert(to_json(trace))}</script>",
        start=feed.inert(json.dumps(start)),
        style=feed.player_style(),
        markup=feed.player_markup(trace.kind),
        script=feed.player_script(),
    )
