"""One frame of a run as a drawing: a text with its masks, a Sudoku's grid, or a picture."""

from collections.abc import Iterator, Sequence

import numpy as np

from playground.frames import Cell, Frame, Pictures, RunRecord
from playground.traces.drawing import FAINT, INK, Box, Drawing, Photo, Shape, Words, width_of
from playground.traces.feed import heading
from playground.traces.image_files import open_picture

MASK, ACTIVE = "#e4e4ea", "#c7d2fe"

_SIZE, _LINE, _MASK_WIDTH = 20, 34, 46
_WRONG, _RULED = "#b91c1c", "#c4c4cc"
_UNSURE_TO_SURE = np.array([[250, 212, 170], [238, 233, 228], [186, 216, 247]])  # the player's, on white

_Placed = tuple[int, float, str, int | None]  # line, x, text, position on the canvas


def tint(confidence: float) -> str:
    return "#" + "".join(f"{int(np.interp(confidence, (0, 0.5, 1), part)):02x}" for part in _UNSURE_TO_SURE.T)


def spread_steps(last: int, most: int) -> list[int]:
    """Evenly apart, from the first to the last."""
    return [int(step) for step in np.unique(np.linspace(0, last, most).round())]


def text_scene(
    trace: RunRecord, frame: Frame, width: int, most_lines: int, with_prompt: bool = True
) -> Drawing:
    """Of a long text, the lines up to the block in progress."""
    about, cells, span = heading(trace), frame.cells, range(*frame.delta.span)
    prompt = about["prompt"][-200:] + "\n" * bool(about["prompt"] and (about["chats"] or about["filling"]))
    layout = list(_lay_out(prompt * with_prompt, cells[: frame.delta.end], width))
    lines = min(layout[-1][0] + 1, most_lines)
    top = max(max((line for line, _, _, position in layout if position in span), default=0) - lines + 1, 0)
    scene = Drawing(width, lines * _LINE)
    for line, x, text, position in layout:
        if top <= line < top + lines:
            cell = None if position is None else cells[position]
            scene.shapes += _piece(x, (line - top) * _LINE, text, cell, position in span)
    return scene


def sudoku_scene(trace: RunRecord, frame: Frame, pitch: int) -> Drawing:
    side, solution = 9 * pitch + 2, str(trace.made_with.get("solution") or "")
    scene, size = Drawing(side, side), pitch * 3 // 5
    for position, cell in enumerate(frame.cells):
        x, y, digit = position % 9 * pitch + 1, position // 9 * pitch + 1, cell.piece.strip()
        if cell.state != "given":
            colour = MASK if cell.state == "noise" else tint(cell.confidence or 0)
            scene.shapes.append(Box(x, y, pitch, pitch, colour))
        if digit:
            is_wrong = solution[position : position + 1] not in ("", digit)
            place = x + (pitch - width_of(digit, size)) / 2, y + (pitch - size * 1.15) / 2
            scene.shapes.append(Words(*place, digit, size, _WRONG if is_wrong else INK))
            scene.shapes += [Box(x + pitch / 4, y + pitch - 4, pitch / 2, 2, _WRONG)] * is_wrong
    for line in sorted(range(10), key=lambda line: line % 3 == 0):
        thickness, colour = (1, _RULED) if line % 3 else (2, INK)
        scene.shapes += [
            Box(line * pitch, 0, thickness, side, colour),
            Box(0, line * pitch, side, thickness, colour),
        ]
    return scene


def picture_scene(trace: RunRecord, frame: Frame, longest: int, across: bool) -> Drawing:
    """The first noisy sample, and the guess at it beside or under that."""
    shown, settings = frame.delta.pictures or Pictures(), trace.settings
    scale = longest / max(settings.width, settings.height)
    width, height = max(round(settings.width * scale), 1), max(round(settings.height * scale), 1)
    right, down = (width + 8, 0) if across else (0, height + 8)
    scene = Drawing(width + right, height + down)
    for second, uris in enumerate((shown.samples, shown.images)):
        place = (second * right, second * down, width, height)
        scene.shapes.append(Photo(*place, open_picture(uris[0])) if uris else Box(*place, MASK))
    return scene


def _piece(x: float, y: int, text: str, cell: Cell | None, active: bool) -> Iterator[Shape]:
    if cell and cell.state == "noise":
        yield Box(x + 3, y + 2, _MASK_WIDTH - 5, 22, ACTIVE if active else MASK, 4)
    elif text.strip():
        if cell and cell.state != "given" and cell.confidence is not None:
            yield Box(x, y, width_of(text, _SIZE), 26, tint(cell.confidence))
        yield Words(x, y, text, _SIZE, INK if cell and cell.state != "draft" else FAINT)


def _lay_out(prompt: str, cells: Sequence[Cell], room: int) -> Iterator[_Placed]:
    words = [(None, " " * bool(index) + word) for index, word in enumerate(prompt.split(" "))]
    line, x = 0, 0.0
    for position, piece in [*words, *((p, cell.piece) for p, cell in enumerate(cells))]:
        is_mask = position is not None and cells[position].state == "noise"
        for index, text in enumerate(piece.replace("\t", "    ").replace("\r", "").split("\n")):
            width = _MASK_WIDTH if is_mask else width_of(text, _SIZE)
            # A line breaks before a word or a mask, and inside a word only where it must.
            if index:
                line, x = line + 1, 0.0
            elif x and x + width > room - (40 if text.startswith(" ") else 0):
                line, x, text = line + 1, 0.0, text.removeprefix(" ")
                width = _MASK_WIDTH if is_mask else width_of(text, _SIZE)
            yield line, x, text, position
            x += width
