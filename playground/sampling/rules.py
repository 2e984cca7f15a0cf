"""Rules: plain functions from what a step knows to the positions that it commits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from playground.frames import Rule
from playground.sampling.propose import Floats
from playground.settings.text import TextSettings

ByPosition = Mapping[int, np.float32]


@dataclass(frozen=True)
class Step:
    """Positions count from the canvas's start. Each mapping covers the masks and the revisable tokens."""

    index: int  # 0 at first
    masks: list[int]  # of the block in progress
    revisable: Mapping[int, int]  # the block's tokens, where the settings allow edits
    quota: int
    proposal: Mapping[int, int]
    confidence: ByPosition
    margin: ByPosition
    entropy: ByPosition
    random: ByPosition  # uniform, and decided by the seed, the step and the position alone
    settings: TextSettings
    chosen: dict[int, Rule] = field(default_factory=dict)  # by the rules that came earlier in this step


class Choice(NamedTuple):
    commit: Sequence[int] = ()


def quota(step: Step) -> Choice:
    """The step's share of the masks, in the settings' order. Ties go to the lowest position."""
    ranked = np.argsort(-_scores(step), kind="stable")
    return Choice([step.masks[index] for index in ranked[: step.quota]])


def threshold(step: Step) -> Choice:
    least = step.settings.threshold
    return Choice([] if least == "off" else [p for p in step.masks if step.confidence[p] >= least])


def entropy_bound(step: Step) -> Choice:
    """The surest masks, for as long as the entropy of all that is committed stays within the bound."""
    bound = step.settings.entropy_bound
    if bound == "off":
        return Choice()
    spent, commit = float(_at(step.entropy, list(step.chosen)).sum()), []
    for position in sorted(step.masks, key=lambda p: float(step.entropy[p])):
        if spent <= bound and position not in step.chosen:
            commit.append(position)
            spent += float(step.entropy[position])
    return Choice(commit)


def edit(step: Step) -> Choice:
    least = step.settings.edit_threshold
    differing = [position for position, token in step.revisable.items() if step.proposal[position] != token]
    return Choice([] if least == "off" else [p for p in differing if step.confidence[p] > least])


RULES: dict[Rule, Callable[[Step], Choice]] = {
    "quota": quota,
    "threshold": threshold,
    "entropy_bound": entropy_bound,
    "edit": edit,
}


def choose(step: Step) -> dict[int, Rule]:
    """The positions to commit, each with the first rule that asked for it."""
    for name, rule in RULES.items():
        for position in rule(step).commit:
            step.chosen.setdefault(position, name)
    return step.chosen


def _scores(step: Step) -> Floats:
    order, temperature = step.settings.order, step.settings.order_temperature
    if order == "random":
        return _at(step.random, step.masks)
    if order == "left_to_right":
        scores = -np.arange(len(step.masks), dtype=np.float32)
    elif order == "entropy":
        scores = -_at(step.entropy, step.masks)
    else:
        scores = _at(step.margin if order == "margin" else step.confidence, step.masks)
    if temperature == 0:
        return scores
    # The top k after Gumbel noise are k draws, without replacement, from softmax(scores / temperature).
    gumbel = -np.log(-np.log(np.maximum(_at(step.random, step.masks), 1e-20)))
    return np.asarray(scores + temperature * gumbel, dtype=np.float32)


def _at(values: ByPosition, positions: Sequence[int]) -> Floats:
    return np.array([values[position] for position in positions], dtype=np.float32)
