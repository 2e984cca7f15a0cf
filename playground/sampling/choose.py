"""Which proposals a step commits, and under which rule."""

from collections.abc import Sequence

import numpy as np

from playground.frames import Rule
from playground.sampling.propose import Floats, Proposals
from playground.settings.text import TextSettings


def choose(
    proposals: Proposals, current: Sequence[int | None], quota: int, draws: Floats, settings: TextSettings
) -> dict[int, Rule]:
    """Indices into `proposals`. `current` has the token that each would replace, or None for a mask."""
    masks = [index for index, token in enumerate(current) if token is None]
    fills = _fills(Proposals(*(row[masks] for row in proposals)), quota, draws[masks], settings)
    chosen = {masks[index]: rule for index, rule in fills.items()}
    if settings.edit_threshold != "off":
        for index in np.flatnonzero(proposals.confidence > settings.edit_threshold).tolist():
            if current[index] not in (None, int(proposals.token[index])):
                chosen[index] = "edit"
    return chosen


def _fills(proposals: Proposals, quota: int, draws: Floats, settings: TextSettings) -> dict[int, Rule]:
    """Ties go to the lowest position."""
    ranked = np.argsort(-_scores(proposals, draws, settings), kind="stable")
    chosen: dict[int, Rule] = dict.fromkeys(ranked[:quota].tolist(), "quota")
    if settings.threshold != "off":
        for index in np.flatnonzero(proposals.confidence >= settings.threshold).tolist():
            chosen.setdefault(index, "threshold")
    if settings.entropy_bound != "off":
        spent = float(proposals.entropy[list(chosen)].sum())
        for index in np.argsort(proposals.entropy, kind="stable").tolist():
            if spent > settings.entropy_bound:
                break
            if index not in chosen:
                chosen[index] = "entropy_bound"
                spent += float(proposals.entropy[index])
    return chosen


def _scores(proposals: Proposals, draws: Floats, settings: TextSettings) -> Floats:
    if settings.order == "random":
        return draws
    scores = {
        "confidence": proposals.confidence,
        "margin": proposals.margin,
        "entropy": -proposals.entropy,
        "left_to_right": -np.arange(len(draws), dtype=np.float32),
    }[settings.order]
    if settings.order_temperature == 0:
        return scores
    # The top k after Gumbel noise are k draws, without replacement, from softmax(scores / temperature).
    gumbel = -np.log(-np.log(np.maximum(draws, 1e-20)))
    return np.asarray(scores + settings.order_temperature * gumbel, dtype=np.float32)
