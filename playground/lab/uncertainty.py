"""95% intervals and p for scores from 0 to 1. A prompt is one observation, however often it was run."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)


class Difference(NamedTuple):
    mean: float
    interval: tuple[float, float]
    p: float
    test: str


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """For scores between 0 and 1 it errs on the wide side."""
    pull = _Z * _Z / count
    centre, half = share + pull / 2, sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0.0), min((centre + half) / (1 + pull), 1.0)


def pooled_interval(scores: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Of the mean over prompts, from each prompt's repeats. With one prompt, it is of that prompt alone.

    It is Wilson's, at an effective sample size: repeats count only as far as they vary.
    """
    means, runs = [fmean(repeats) for repeats in scores], sum(map(len, scores))
    share, prompts = fmean(means), len(means)
    if prompts in (1, runs):
        return wilson_interval(share, runs)
    # A prompt that always fails and one that never does stand for the rare ones that a sample can miss.
    size = share * (1 - share) * prompts / variance([*means, 0.0, 1.0])
    return wilson_interval(share, min(max(size, prompts), runs))


def paired_difference(differences: Sequence[float]) -> Difference:
    """From one difference of scores for each prompt."""
    from scipy import stats

    mean, gaps = fmean(differences), [gap for one in differences if (gap := round(one, 9))]
    # One more win for each side, as Bonett and Price add. Else few disagreements look like certainty.
    padded = stats.ttest_1samp([*differences, 1, -1], 0)
    low, high = map(float, padded.confidence_interval(1 - LEVEL))
    if all(abs(gap) == 1 for gap in gaps):
        p = stats.binomtest(sum(gap > 0 for gap in gaps), len(gaps)).pvalue if gaps else 1.0
        test = "McNemar's exact test"
    else:
        p, test = padded.pvalue, "a paired t-test"
    held = (mean, 0.0) if p >= LEVEL else (mean,)  # the interval never claims more than the test does
    return Difference(mean, (max(min(low, *held), -1.0), min(max(high, *held), 1.0)), float(p), test)
