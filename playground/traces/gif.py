"""A trace as an animated GIF."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from playground.frames import Cell, Frame, Pictures, Trace
from playground.traces.feed import heading
from playground.traces.image_files import open_picture

MAX_PICTURES = 120
_WIDTH, _MARGIN, _LINE, _MAX_LINES, _MASK_WIDTH = 800, 24, 34, 16, 46
_INK, _FAINT, _MASK, _ACTIVE = "#18181b", "#66666f", "#ececf1", "#c7d2fe"
_UNSURE_TO_SURE = np.array([[250, 222, 191], [238, 233, 228], [197, 222, 248]])  # the player's, on white
_FONTS = ("DejaVuSans.ttf", "arial.ttf", "Arial Unicode.ttf")

Placed = tuple[int, float, str, int | None]  # line, x, text, position on the canvas


def to_gif(trace: Trace) -> bytes:
    """Evenly paced, with long runs thinned out, and a pause on the result."""
    picked = np.unique(np.linspace(0, len(trace.frames) - 1, MAX_PICTURES).round().astype(int))
    frames = [trace.frames[index] for index in picked]
    first, *others = _image_pictures(frames) if trace.kind == "image" else _text_pictures(trace, frames)
    pace = min(max(6000 // len(frames), 60), 400)
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=others, duration=[pace] * len(others) + [2500], loop=0
    )
    return file.getvalue()


def _image_pictures(frames: Sequence[Frame]) -> Iterator[Image.Image]:
    """The first noisy sample beside the guess at it."""
    shown = [
        [*p.samples[:1], *p.images[:1]] for p in (frame.delta.pictures or Pictures() for frame in frames)
    ]
    width, height = next((open_picture(pair[-1]).size for pair in reversed(shown) if pair), (1, 1))
    scale = 320 / max(width, height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    for pair in shown:
        picture = Image.new("RGB", (2 * size[0] + 8, size[1]), _MASK)
        for side, image in enumerate(map(open_picture, pair)):
            method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
            picture.paste(image.convert("RGB").resize(size, method), (side * (size[0] + 8), 0))
        yield picture


def _text_pictures(trace: Trace, frames: Sequence[Frame]) -> Iterator[Image.Image]:
    about = heading(trace)
    prompt = about["prompt"][-200:] + "\n" * bool(about["prompt"] and (about["chats"] or about["filling"]))
    layouts = [list(_lay_out(prompt, frame.cells[: frame.delta.end])) for frame in frames]
    lines = min(max(layout[-1][0] if layout else 0 for layout in layouts) + 1, _MAX_LINES)
    for frame, layout in zip(frames, layouts, strict=True):
        picture = Image.new("RGB", (_WIDTH, 2 * _MARGIN + lines * _LINE + 20), "white")
        draw, cells, span = ImageDraw.Draw(picture), frame.cells, range(*frame.delta.span)
        focus = max((line for line, _, _, position in layout if position in span), default=0)
        top = max(focus - lines + 1, 0)
        for line, x, text, position in layout:
            if top <= line < top + lines:
                cell = None if position is None else cells[position]
                _draw_piece(draw, _MARGIN + x, _MARGIN + (line - top) * _LINE, text, cell, position in span)
        caption = f"{trace.model}  ·  step {frame.step} of {len(trace.frames) - 1}"
        draw.text((_MARGIN, picture.height - 28), caption, _FAINT, _font(13))
        yield picture


def _draw_piece(
    draw: ImageDraw.ImageDraw, x: float, y: int, text: str, cell: Cell | None, active: bool
) -> None:
    if cell and cell.state == "noise":
        draw.rounded_rectangle((x + 3, y + 2, x + _MASK_WIDTH - 2, y + 24), 4, _ACTIVE if active else _MASK)
        return
    if cell and cell.state != "given" and cell.confidence is not None and text:
        tint = tuple(int(np.interp(cell.confidence, (0, 0.5, 1), channel)) for channel in _UNSURE_TO_SURE.T)
        draw.rectangle((x, y, x + _font(20).getlength(text), y + 25), tint)
    draw.text((x, y), text, _INK if cell and cell.state != "draft" else _FAINT, _font(20))


def _lay_out(prompt: str, cells: Sequence[Cell]) -> Iterator[Placed]:
    words = [(None, " " * bool(index) + word) for index, word in enumerate(prompt.split(" "))]
    line, x = 0, 0.0
    for position, piece in [*words, *((p, cell.piece) for p, cell in enumerate(cells))]:
        is_mask = position is not None and cells[position].state == "noise"
        for index, text in enumerate(piece.replace("\t", "    ").split("\n")):
            width = _MASK_WIDTH if is_mask else _font(20).getlength(text)
            # A line breaks before a word or a mask, and inside a word only where it must.
            limit = _WIDTH - 2 * _MARGIN - (40 if text.startswith(" ") else 0)
            if index:
                line, x = line + 1, 0.0
            elif x and x + width > limit:
                line, x, text = line + 1, 0.0, text.removeprefix(" ")
                width = _MASK_WIDTH if is_mask else _font(20).getlength(text)
            yield line, x, text, position
            x += width


@cache
def _font(size: int) -> Any:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)
