"""Finished pictures in one labelled PNG: those of one run, of a comparison, or of a sweep."""

import textwrap
from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from playground import data_uris
from playground.errors import PlaygroundError
from playground.frames import RunRecord
from playground.settings.description import validate
from playground.settings.images import ImageSettings

_FONTS = ("DejaVuSans.ttf", "arial.ttf", "Arial Unicode.ttf")
_SMALLEST_SIDE, _SMALLEST_IN_A_CROWD, _MOST_PIXELS = 256, 64, 40_000_000
_GAP, _LINE, _LETTER = 8, 20, 14
_LINES_OF_A_LABEL = 3
_INK, _EMPTY = "#18181b", "#ececf1"


class Panel(NamedTuple):
    """Pictures under one label. They are read as they are drawn, since a sweep may have thousands."""

    label: str
    pictures: Callable[[], Sequence[Image.Image]]


class Row(NamedTuple):
    heading: str
    panels: Sequence[Panel]


def results_of(trace: RunRecord) -> tuple[str, ...]:
    pictures = trace.frames[-1].delta.pictures
    if not pictures or not pictures.images or trace.frames[-1].delta.finish_reason != "stop":
        raise PlaygroundError("Only a finished image run has images to save.")
    return pictures.images


def run_as_png(trace: RunRecord) -> bytes:
    """A lone picture is its own file, with its settings. Several make a strip."""
    first, *others = results_of(trace)
    if not others:
        return data_uris.to_bytes(first)
    settings = validate(ImageSettings, trace.settings)
    owns = [settings.of_picture(index) for index in range(1 + len(others))]
    name = next((one for one in ("variation", "variation_seed") if owns[0][one] != owns[1][one]), "seed")
    labels = (f"{name.replace('_', ' ')} {round(own[name], 2)}" for own in owns)
    panels = [_panel(label, [one]) for label, one in zip(labels, trace.images, strict=True)]
    heading = " → ".join(filter(None, [str(trace.prompt), settings.variation_prompt]))
    return sheet([Row(heading, panels)], (settings.width, settings.height), 1)


def runs_as_png(traces: Sequence[RunRecord], labels: Sequence[str]) -> bytes:
    """Side by side, under their prompt if they share one."""
    count = max(len(results_of(trace)) for trace in traces)
    size = max((trace.settings.width, trace.settings.height) for trace in traces)
    heading = str(traces[0].prompt) if len({str(trace.prompt) for trace in traces}) == 1 else ""
    panels = [_panel(label, trace.images) for label, trace in zip(labels, traces, strict=True)]
    return sheet([Row(heading, panels)], size, count)


def sheet(rows: Sequence[Row], size: tuple[int, int], each: int) -> bytes:
    """`size` is that of the largest picture, and `each` the most pictures in a panel."""
    columns = max(len(row.panels) for row in rows)
    fitting = (_MOST_PIXELS / (len(rows) * columns * each * size[0] * size[1])) ** 0.5
    scale = min(max(_SMALLEST_SIDE // max(size), 1), fitting)
    tile = max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)
    if scale == fitting and max(tile) < _SMALLEST_IN_A_CROWD:
        raise PlaygroundError("These pictures are too many for one PNG. Save the sweep as .html.")
    column = each * (tile[0] + _GAP)
    labels = [[_wrapped(panel.label, column - _GAP) for panel in row.panels] for row in rows]
    headings = [_wrapped(row.heading, columns * column - _GAP) for row in rows]
    heights = [
        _LINE * (len(heading) + max(map(len, own))) for heading, own in zip(headings, labels, strict=True)
    ]
    page = Image.new(
        "RGB", (_GAP + columns * column, _GAP + sum(heights) + len(rows) * (tile[1] + _GAP)), "white"
    )
    draw, top = ImageDraw.Draw(page), _GAP

    def write(lines: list[str], left: int, top: int) -> None:
        for number, line in enumerate(lines):
            draw.text((left, top + number * _LINE), line, _INK, font(_LETTER))

    for row, heading, own, height in zip(rows, headings, labels, heights, strict=True):
        write(heading, _GAP, top)
        for index, (panel, label) in enumerate(zip(row.panels, own, strict=True)):
            left = _GAP + index * column
            write(label, left, top + _LINE * len(heading))
            pictures = panel.pictures() or [Image.new("RGB", tile, _EMPTY)]
            for place, picture in enumerate(pictures):
                page.paste(fitted(picture, tile), (left + place * (tile[0] + _GAP), top + height))
        top += height + tile[1] + _GAP
    page.save(file := BytesIO(), "png", compress_level=3)
    return file.getvalue()


def fitted(picture: Image.Image, room: tuple[int, int]) -> Image.Image:
    """A small picture is enlarged without blurring its pixels."""
    scale = min(room[0] / picture.width, room[1] / picture.height)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return picture.convert("RGB").resize(
        size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    )


@cache
def font(size: int) -> Any:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def _panel(label: str, pictures: Sequence[Image.Image]) -> Panel:
    return Panel(label, lambda: pictures)


def _wrapped(text: str, width: int) -> list[str]:
    sample = " ".join(text.split())[:2000] or " "
    letters = max(int(0.95 * width * len(sample) / max(font(_LETTER).getlength(sample), 1)), 4)
    return textwrap.wrap(sample, letters, max_lines=_LINES_OF_A_LABEL, placeholder="…")
