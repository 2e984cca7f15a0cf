"""The named rules that need no plugin. They use only what a user's rule gets."""

from playground.sampling.step import Choice, Step


def factor(step: Step) -> Choice:
    """Fast-dLLM's rule: the n surest masks, for as long as (n + 1) x (1 - confidence) is within a factor."""
    ranked, count = _surest_first(step), 1
    while count < len(ranked) and step.confidence[ranked[count]] >= 1 - step.options["factor"] / (count + 2):
        count += 1
    # Where only one mask would be left, the authors' code commits that too.
    return Choice(ranked if count == len(ranked) - 1 else ranked[:count])


def remask(step: Step) -> Choice:
    """Masks a token that was committed with little confidence again, once, to decide it with more context."""
    committed_with = {p: earlier.confidence[p] for earlier in step.history for p in earlier.decision.chosen}
    for earlier in step.history:
        for position in earlier.decision.remasked:
            committed_with.pop(position, None)
    doubted = [p for p in step.revisable if committed_with.get(p, 1) < step.options["below"]]
    weakest = sorted(doubted, key=lambda position: float(committed_with[position]))[:1]
    return Choice(commit=_surest_first(step)[: step.quota], remask=weakest)


def stability(step: Step) -> Choice:
    """Beyond the quota, commits each confident proposal that has not changed over the last passes."""
    passes = step.options["passes"]
    if passes < 1:
        raise ValueError("passes must be at least 1")
    recent = step.history[-passes:]
    stable = [
        position
        for position in step.masks
        if sum(earlier.proposal.get(position) == step.proposal[position] for earlier in recent) == passes
        and step.confidence[position] >= step.options["confidence"]
    ]
    return Choice(_surest_first(step)[: step.quota] + stable)


def _surest_first(step: Step) -> list[int]:
    return sorted(step.masks, key=lambda position: -float(step.confidence[position]))
