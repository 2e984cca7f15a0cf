"""A trace as a JSON, HTML, GIF, PNG or SVG file, and as a notebook shows it."""

import json
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

from playground import data_uris
from playground.atomic import write_atomically
from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.frames import RunRecord
from playground.traces import feed
from playground.traces.document import EMBEDDING_TAG, MAX_BYTES, to_json
from playground.traces.reading import reading

MEDIA_TYPES = {
    "json": "application/json",
    "html": "text/html",
    "gif": "image/gif",
    "png": "image/png",
    "svg": "image/svg+xml",
}
_PLAYER_HEIGHT = 640


def format_of(path: str | PathLike[str]) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in MEDIA_TYPES:
        raise PlaygroundError(
            f"A trace is saved as .json, .html, .gif, .png or .svg; got {Path(path).name!r}."
        )
    return suffix


def export(trace: RunRecord, file_format: str) -> bytes:
    """The PNG of an image run has its results. Its figure is the SVG."""
    if file_format in ("png", "svg"):
        from playground.traces import figure, sheets

        if file_format == "svg":
            return figure.figure_of(trace).to_svg().encode()
        return sheets.run_as_png(trace) if trace.kind == "image" else figure.figure_as_png(trace)
    if file_format == "gif":
        from playground.traces.gif import to_gif

        return to_gif(trace)
    content = (to_html(trace) if file_format == "html" else to_json(trace)).encode(errors="backslashreplace")
    if len(content) > MAX_BYTES:
        sizes = f"would take {len(content) // 10**6} MB, and the limit is {MAX_BYTES // 10**6} MB"
        raise PlaygroundError(f"This trace {sizes}. Save a GIF, or use fewer steps or images.")
    return content


def data_uri(trace: RunRecord, file_format: str) -> str:
    return f"data:{MEDIA_TYPES[file_format]};base64,{b64encode(export(trace, file_format)).decode()}"


def save_trace(trace: RunRecord, path: str | PathLike[str]) -> None:
    write_atomically(path, export(trace, format_of(path)))


def save_images(trace: RunRecord, path: str | PathLike[str]) -> list[Path]:
    from playground.traces.sheets import results_of

    results, target = results_of(trace), Path(path)
    if target.suffix.lower() != ".png":
        raise PlaygroundError(f"Images are saved as .png; got {target.name!r}.")
    numbered = [target.with_stem(f"{target.stem}-{i + 1}") for i in range(len(results))]
    paths = numbered if numbered[1:] else [target]
    for file, uri in zip(paths, results, strict=True):
        write_atomically(file, data_uris.to_bytes(uri))
    return paths


def to_html(trace: RunRecord) -> str:
    start = {"type": "start", **feed.heading(trace), "reading": reading(trace.text)}
    closing = {"type": "play", "message": feed.recording_label(trace)}
    # The frames stand once, in the trace itself, so that the file can be opened again.
    embedded = f"{EMBEDDING_TAG}{feed.inert(to_json(trace))}</script>"
    return _page(
        trace.kind, embedded, [{"type": "open", "source": "recording"}, start, {"type": "frames"}, closing]
    )


def pair_as_html(traces: Sequence[RunRecord], labels: Sequence[str]) -> str:
    left, right = traces
    both = feed.Feed("recording").pair(labels, left.kind == "text" and left.model == right.model)
    both.whole(left).whole(right).add("play", message="A recorded comparison")
    return _page(left.kind, "", [json.loads(line) for line in both.text.splitlines()])


def _page(kind: str, embedded: str, events: list[Any]) -> str:
    return Template(asset("export.html")).substitute(
        trace=embedded,
        events=feed.inert(json.dumps(events)),
        style=feed.player_style(),
        markup=feed.player_markup(kind),
        script=feed.player_script(),
    )


def framed(page: str, title: str, height: int) -> str:
    """In a frame of its own, a page's scripts and styles stay apart from the notebook's."""
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    attributes = f'title="{title}" sandbox="allow-scripts allow-downloads" style="{style}"'
    return f'<iframe {attributes} srcdoc="{escape(page)}"></iframe>'


def notebook_players(*traces: RunRecord) -> str:
    """Side by side where there is room."""
    frames = (framed(to_html(trace), "Player", _PLAYER_HEIGHT) for trace in traces)
    columns = "repeat(auto-fit, minmax(min(100%, 380px), 1fr))"
    return f'<div style="display: grid; gap: 8px; grid-template-columns: {columns}">{"".join(frames)}</div>'
