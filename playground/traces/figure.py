"""A still figure of a run, for a paper: a few of its steps, with a caption and a key."""

import textwrap
from collections.abc import Iterator
from io import BytesIO
from pathlib import PureWindowsPath

import numpy as np

from playground.frames import Frame, RunRecord
from playground.traces.drawing import FAINT, INK, Box, Drawing, Shape, Words, moved, width_of
from playground.traces.feed import heading, is_puzzle
from playground.traces.scenes import ACTIVE, MASK, picture_scene, spread_steps, sudoku_scene, text_scene, tint

_WIDTH, _MARGIN, _GAP, _LABELS = 900, 16, 14, 84
_SMALL, _SMALL_LINE = 14, 22
_PIXELS_A_POINT, _DOTS_AN_INCH = 3, 400


def figure_of(trace: RunRecord) -> Drawing:
    figure = Drawing(_WIDTH, _MARGIN)
    prompt = "" if is_puzzle(trace) else " ".join(heading(trace)["prompt"][:2000].split())
    _add_lines(figure, f"Prompt: {prompt}" * bool(prompt), INK)
    if trace.kind == "image":
        _add_across(figure, [(one, picture_scene(trace, one, 133, across=False)) for one in _steps(trace, 6)])
    elif is_puzzle(trace):
        _add_across(figure, [(one, sudoku_scene(trace, one, 22)) for one in _steps(trace, 4)])
    else:
        _add_down(figure, trace)
    _add_lines(figure, _caption(trace), FAINT)
    if trace.kind == "text":
        figure.shapes += moved(_key(has_blocks=not is_puzzle(trace)), _MARGIN, figure.height)
        figure.height += _SMALL_LINE
    figure.height += _MARGIN // 2
    return figure


def figure_as_png(trace: RunRecord) -> bytes:
    figure_of(trace).to_image(_PIXELS_A_POINT).save(file := BytesIO(), "png", dpi=(_DOTS_AN_INCH,) * 2)
    return file.getvalue()


def _steps(trace: RunRecord, count: int) -> list[Frame]:
    return [trace.frames[step] for step in spread_steps(len(trace.frames) - 1, count)]


def _add_down(figure: Drawing, trace: RunRecord) -> None:
    """A long text gets fewer steps, so that the figure fits a page."""

    def scene(frame: Frame) -> Drawing:
        return text_scene(trace, frame, _WIDTH - 2 * _MARGIN - _LABELS, most_lines=10, with_prompt=False)

    tallest = max(scene(trace.frames[end]).height for end in (0, -1))
    for frame in _steps(trace, int(np.clip(900 // tallest, 4, 9))):
        row = scene(frame)
        figure.shapes.append(Box(_MARGIN, figure.height, _WIDTH - 2 * _MARGIN, 1, MASK))
        figure.height += _GAP // 2
        figure.shapes.append(Words(_MARGIN, figure.height + 5, f"step {frame.step}", _SMALL, FAINT))
        figure.shapes += moved(row.shapes, _MARGIN + _LABELS, figure.height)
        figure.height += row.height


def _add_across(figure: Drawing, scenes: list[tuple[Frame, Drawing]]) -> None:
    left = _MARGIN
    for frame, scene in scenes:
        figure.shapes.append(Words(left, figure.height, f"step {frame.step}", _SMALL, FAINT))
        figure.shapes += moved(scene.shapes, left, figure.height + _SMALL_LINE)
        left += scene.width + _GAP
    figure.height += _SMALL_LINE + scenes[0][1].height + _GAP


def _add_lines(figure: Drawing, text: str, colour: str) -> None:
    letters = int(0.95 * (_WIDTH - 2 * _MARGIN) * len(text) / max(width_of(text, _SMALL), 1))
    for line in textwrap.wrap(text, max(letters, 20), max_lines=3, placeholder="…"):
        figure.shapes.append(Words(_MARGIN, figure.height, line, _SMALL, colour))
        figure.height += _SMALL_LINE
    figure.height += 4 * bool(text)


def _caption(trace: RunRecord) -> str:
    names = (
        ("scheduler", "guidance_scale") if trace.kind == "image" else ("block_length", "temperature", "order")
    )
    settings = (f"{name.replace('_', ' ')} {trace.settings.get(name)}" for name in (*names, "seed"))
    rows = ["above, the noisy sample; below, the guess"] * (trace.kind == "image")
    return " · ".join(
        [PureWindowsPath(trace.model).name, f"passes {trace.usage.forward_passes}", *settings, *rows]
    )


def _key(has_blocks: bool) -> Iterator[Shape]:
    yield from (Box(0, 2, 28, 14, MASK, 3), Words(34, 0, "masked", _SMALL, FAINT))
    yield Words(120, 0, "confidence 0", _SMALL, FAINT)
    yield from (Box(218 + 10 * step, 2, 10, 14, tint(step / 10)) for step in range(11))
    yield Words(334, 0, "1", _SMALL, FAINT)
    if has_blocks:
        yield from (Box(380, 2, 28, 14, ACTIVE, 3), Words(414, 0, "block in progress", _SMALL, FAINT))
