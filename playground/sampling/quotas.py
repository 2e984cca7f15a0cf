"""How many masks each step of a block must commit. The rules differ only in their rounding."""

from collections.abc import Callable

import numpy as np
import torch

QuotaRule = Callable[[int, int], list[int]]


def even_split(masks: int, steps: int) -> list[int]:
    """LLaDA's rule: equal shares, with the remainder going to the first steps."""
    share, remainder = divmod(masks, steps)
    return [share + (step < remainder) for step in range(min(steps, masks))]


def late_split(masks: int, steps: int) -> list[int]:
    """One a step for as long as eight a step can do the rest, so that an entropy bound sets the pace."""
    if masks >= 8 * steps or masks <= steps:
        return even_split(masks, steps)
    late = -((steps - masks) // 7)
    return [1] * (steps - late) + even_split(masks - (steps - late), late)


def timestep_split(masks: int, steps: int) -> list[int]:
    """Dream's rule: as time falls from 1 to 0.001, each step floors its share of the masks left."""
    times = torch.linspace(1, 1e-3, steps + 1, dtype=torch.float32).numpy()
    quotas = []
    for share in 1 - times[1:-1] / times[:-2]:
        quotas.append(int(np.float32(masks) * share))
        masks -= quotas[-1]
    return [quota for quota in [*quotas, masks] if quota]


def rounded_split(masks: int, steps: int) -> list[int]:
    """dllm's rule: with j steps to go, round 1/j of the masks left."""
    quotas = []
    one = np.float32(1)
    for left in range(steps, 0, -1):
        # This is (left - 1) / left, spelt so that float32's error decides halves as it does for the authors.
        stays = (one - (one - np.float32((left - 1) / steps))) / (one - (one - np.float32(left / steps)))
        quotas.append(round(masks * (1 - float(stays))))
        masks -= quotas[-1]
    return [quota for quota in quotas if quota]
