"""The built-in rules, and how a step asks them and a named rule in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from playground.frames import Rule
from playground.sampling.asking import ask
from playground.sampling.propose import Floats
from playground.sampling.registry import NamedRule
from playground.sampling.step import Choice, Decision, Step, StepRandom


def quota(step: Step) -> Choice:
    """The step's share of the masks, in the settings' order. Ties go to the lowest position."""
    ranked = np.argsort(-_scores(step), kind="stable")
    return Choice([step.masks[index] for index in ranked[: step.quota]])


def threshold(step: Step) -> Choice:
    least = step.settings.threshold
    if least == "off":
        return Choice()
    if step.strict_threshold:
        return Choice([position for position in step.masks if step.confidence[position] > least])
    return Choice([position for position in step.masks if step.confidence[position] >= least])


def entropy_bound(step: Step) -> Choice:
    """The surest masks, for as long as the entropy of all that is committed stays within the bound."""
    bound = step.settings.entropy_bound
    if bound == "off":
        return Choice()
    chosen = step.decision.chosen
    spent, commit = float(_at(step.entropy, list(chosen)).sum()), []
    for position in sorted(step.masks, key=lambda p: float(step.entropy[p])):
        if spent <= bound and position not in chosen:
            commit.append(position)
            spent += float(step.entropy[position])
    return Choice(commit)


def edit(step: Step) -> Choice:
    least = step.settings.edit_threshold
    differing = [position for position, token in step.revisable.items() if step.proposal[position] != token]
    return Choice([] if least == "off" else [p for p in differing if step.confidence[p] > least])


_BEYOND_THE_QUOTA: dict[Rule, Callable[[Step], Choice]] = {
    "threshold": threshold,
    "entropy_bound": entropy_bound,
    "edit": edit,
}


def choose(step: Step, named: NamedRule | None = None, at_limit: bool = False) -> Decision:
    """A named rule takes the quota's place. Every step does something, and the last fills the block."""
    decision = step.decision

    def take(name: Rule, positions: Iterable[int]) -> None:
        for position in positions:
            if position not in decision.remasked:
                decision.chosen.setdefault(position, name)

    if named and step.masks:
        commit, remask = ask(named, step)
        decision.remasked.extend(() if at_limit else remask)
        take(named.name, commit)
    if not decision.chosen and not decision.remasked:
        take("quota", quota(step).commit)
    for name, rule in _BEYOND_THE_QUOTA.items():
        take(name, rule(step).commit)
    if at_limit:
        take("step_limit", step.masks)
    return decision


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


def _at(values: Mapping[int, np.float32] | StepRandom, positions: Sequence[int]) -> Floats:
    return np.array([values[position] for position in positions], dtype=np.float32)
