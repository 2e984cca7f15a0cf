"""Intervals and p, on known counts and on simulated experiments."""

import numpy as np
import pytest
from scipy import stats

from playground.lab.uncertainty import paired_difference, pooled_interval

# Each turns a prompt's draw from 0 to 1 into the chances that two samplers get it right.
WORLDS = {
    "alike prompts": lambda draw: (0 * draw + 0.6, 0 * draw + 0.5),
    "easy and hard prompts": lambda draw: (draw, draw**2),
    "no difference": lambda draw: (draw, draw),
    "no randomness": lambda draw: (1.0 * (draw < 0.8), 1.0 * ((draw < 0.65) | (draw > 0.95))),
    "a rare fault": lambda draw: (0 * draw + 0.95, 0.95 * (draw > 0.05)),
}
EXPERIMENTS = 400


@pytest.mark.parametrize(("right", "count"), [(8, 10), (0, 20), (1, 2)])
@pytest.mark.parametrize("seeds", [1, 8])
def test_repeats_that_never_vary_leave_wilsons_interval(right, count, seeds):
    scores = [[float(prompt < right)] * seeds for prompt in range(count)]
    assert pooled_interval(scores) == pytest.approx(
        stats.binomtest(right, count).proportion_ci(method="wilson")
    )


def test_repeats_that_vary_narrow_it():
    low, high = pooled_interval([[0, 1] * 4] * 40)
    assert 0.4 < low < 0.45 < 0.55 < high < 0.6  # 40 runs alone would give 0.35 to 0.65


@pytest.mark.parametrize(
    ("wins", "losses", "p"), [(0, 0, 1), (5, 0, 2 / 32), (6, 0, 2 / 64), (2, 10, 158 / 4096)]
)
def test_right_and_wrong_get_mcnemars_exact_p(wins, losses, p):
    found = paired_difference([1] * wins + [-1] * losses + [0] * (100 - wins - losses))
    low, high = found.interval
    assert (found.mean, found.p) == pytest.approx(((wins - losses) / 100, p))
    assert low < found.mean < high
    assert (low <= 0 <= high) == (p >= 0.05)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(
    ("prompts", "seeds"),
    [(20, 16), *(pytest.param(*size, marks=pytest.mark.slow) for size in ((20, 1), (200, 1), (200, 4)))],
)
def test_the_intervals_cover_the_truth(world, prompts, seeds):
    random = np.random.default_rng(0)
    true_a, true_b = (chances.mean() for chances in WORLDS[world](np.linspace(0, 1, 100_001)))
    covered = np.zeros(2)
    for _ in range(EXPERIMENTS):
        a, b = (
            1.0 * (random.random((prompts, seeds)) < c[:, None])
            for c in WORLDS[world](random.random(prompts))
        )
        low, high = pooled_interval(b.tolist())
        least, most = paired_difference((a - b).mean(1).tolist()).interval
        covered += [low <= true_b <= high, least <= true_a - true_b <= most]
    # Fewer would be a shortfall from 95% that chance explains once in a hundred.
    assert min(covered) >= stats.binom.ppf(0.01, EXPERIMENTS, 0.95)
