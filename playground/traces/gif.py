"""A trace, or two side by side, as an animated GIF."""

import io
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np
from PIL import Image

from playground.frames import Frame, RunRecord
from playground.traces.drawing import FAINT, Drawing, Words, moved, width_of
from playground.traces.feed import is_puzzle
from playground.traces.scenes import picture_scene, spread_steps, sudoku_scene, text_scene
from playground.traces.sheets import fitted

MAX_PICTURES = 120
_MARGIN, _MAX_LINES, _LABEL_HEIGHT = 24, 16, 28
_TEXT_WIDTHS = {1: 752, 2: 520}  # by the number of runs
_MORPH_SIDES, _MORPH_PACE = (256, 768), 160


def to_gif(trace: RunRecord) -> bytes:
    """Evenly paced, with long runs thinned out, and a pause on the result. A morph goes to and fro."""
    if trace.settings.get("morph") and trace.frames[-1].delta.finish_reason == "stop" and trace.images:
        side = int(np.clip(max(trace.images[0].size), *_MORPH_SIDES))
        there = [fitted(picture, (side, side)) for picture in trace.images]
        pictures = [*there, *there[-2:0:-1]]
        return _animated(
            pictures, [_MORPH_PACE * (1 if i % max(len(there) - 1, 1) else 4) for i in range(len(pictures))]
        )
    return side_by_side([trace], [""])


def side_by_side(traces: Sequence[RunRecord], labels: Sequence[str]) -> bytes:
    """Step for step. A run that has ended waits for the other."""
    last = max(len(trace.frames) for trace in traces) - 1
    steps = spread_steps(last, MAX_PICTURES)
    frames = [[trace.frames[min(step, len(trace.frames) - 1)] for trace in traces] for step in steps]
    scenes = [[_scene(*pair, len(traces)) for pair in zip(traces, row, strict=True)] for row in frames]
    width, height = (
        max(getattr(scene, side) for row in scenes for scene in row) for side in ("width", "height")
    )
    top, pictures = _MARGIN + _LABEL_HEIGHT * any(labels), []
    for row, own in zip(scenes, frames, strict=True):
        page = Drawing(_MARGIN + len(row) * (width + _MARGIN), top + height + _MARGIN + 16)
        for side, (trace, label, scene, frame) in enumerate(zip(traces, labels, row, own, strict=True)):
            left = _MARGIN + side * (width + _MARGIN)
            caption = f"step {frame.step} of {len(trace.frames) - 1}  ·  {PureWindowsPath(trace.model).name}"
            page.shapes += [
                Words(left, _MARGIN - 6, _cut(label, 16, width), 16),
                *moved(scene.shapes, left, top),
            ]
            page.shapes.append(Words(left, page.height - 28, _cut(caption, 13, width), 13, FAINT))
        pictures.append(page.to_image())
    pace = min(max(6000 // len(pictures), 60), 400)
    return _animated(pictures, [pace] * (len(pictures) - 1) + [2500])


def _scene(trace: RunRecord, frame: Frame, runs: int) -> Drawing:
    if trace.kind == "image":
        return picture_scene(trace, frame, 320 if runs == 1 else 240, across=True)
    if is_puzzle(trace):
        return sudoku_scene(trace, frame, 40)
    return text_scene(trace, frame, _TEXT_WIDTHS[runs], _MAX_LINES)


def _cut(text: str, size: int, width: int) -> str:
    text = " ".join(text.split())
    fitting = int(len(text) * width / max(width_of(text, size), 1))
    return text if fitting >= len(text) else text[: fitting - 2] + "…"


def _animated(pictures: Sequence[Image.Image], milliseconds: list[int]) -> bytes:
    file = io.BytesIO()
    pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)
    return file.getvalue()
