"""How good a run's result is, from 0 to 1."""

from __future__ import annotations

import re
import unicodedata
from itertools import groupby
from math import sqrt
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING

from playground.frames import Trace
from playground.lab.stretches import shared_ratio

if TYPE_CHECKING:
    from PIL.Image import Image

# Scripts that are written without spaces have no word edges to look for: Thai to Myanmar, kana, Han.
_WORD = r"[^\W_\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff]"
_WINDOW = 7


def written_text(trace: Trace) -> str:
    """What the model wrote. Of a canvas, that is the filled holes, kept apart by an ellipsis."""
    if not trace.settings.get("canvas"):
        return trace.text
    cells = trace.frames[-1].cells[: trace.frames[-1].delta.end]
    stretches = groupby(cells, lambda cell: cell.state == "given")
    return " … ".join("".join(cell.piece for cell in own) for given, own in stretches if not given)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Where the true share lies with 95% confidence. For scores between 0 and 1 it errs on the wide side."""
    z = NormalDist().inv_cdf(0.975)
    pull = z * z / count
    centre, half = share + pull / 2, sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0.0), min((centre + half) / (1 + pull), 1.0)


def mentions(text: str, answer: str) -> bool:
    """As whole words, in any letter case. 4 is not found in 14, 4.5 or -4."""
    text, answer = plain(text), plain(answer)
    before = rf"(?<!{_WORD})" if re.match(_WORD, answer[0]) else ""
    after = rf"(?!{_WORD})" if re.match(_WORD, answer[-1]) else ""
    if answer[0].isdigit():
        before += r"(?<!\d[.,/])(?<!(?<!\w)[-\u2212])"
    if answer[-1].isdigit():
        after += r"(?![,/]\d|\.0*[1-9])"
    return re.search(before + re.escape(answer) + after, text) is not None


def agreement(trace: Trace, exact: Trace) -> float:
    """For text, the share of tokens in stretches that both have in the same order. For pictures, SSIM."""
    if trace.frames[-1].delta.pictures:
        return fmean(similarity(*pair) for pair in zip(trace.images, exact.images, strict=True))
    return shared_ratio(_written(trace), _written(exact))


def similarity(picture: Image, other: Image) -> float:
    """Structural similarity over uniform windows, averaged over the colours. Below 0 counts as 0."""
    import numpy as np
    from numpy.lib.stride_tricks import sliding_window_view

    def local_mean(values: np.ndarray) -> np.ndarray:
        for axis in (0, 1):
            values = sliding_window_view(values, _WINDOW, axis).mean(-1)
        return values

    a, b = (np.asarray(image.convert("RGB")) / 255 for image in (picture, other))
    mean_a, mean_b = local_mean(a), local_mean(b)
    squares = mean_a**2 + mean_b**2
    variances, covariance = local_mean(a * a + b * b) - squares, local_mean(a * b) - mean_a * mean_b
    brightness = (2 * mean_a * mean_b + 0.01**2) / (squares + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return float(np.clip((brightness * structure).mean(), 0, 1))


def _written(trace: Trace) -> list[int]:
    last = trace.frames[-1]
    return [cell.token_id for cell in last.cells[: last.delta.end] if cell.state == "final"]


def plain(text: str) -> str:
    """Without the differences that do not change an answer."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())
    return re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)  # 1,000 is 1000
