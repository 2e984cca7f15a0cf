"""Keeps a card's weights out of the blocks that torch set aside for short-lived tensors.

torch can return a block to the card only when all of it is free. Rounding a matrix takes several large
blocks, and each would stay reserved for good once a small result was placed in it.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def concatenated(parts: Sequence[Tensor], device: torch.device) -> Tensor:
    """As `torch.cat` gives them, on `device`."""
    if device.type != "cuda" or not torch.cuda.is_initialized():
        return torch.cat(list(parts)).to(device)
    # Each stream has blocks of its own. No work is ever queued on this one, so nothing must wait for it.
    with torch.cuda.stream(_idle_stream(device)):
        whole = parts[0].new_empty(sum(map(len, parts)), *parts[0].shape[1:], device=device)
    for part, place in zip(parts, whole.split([len(part) for part in parts]), strict=True):
        place.copy_(part)
    return whole


@cache
def _idle_stream(card: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(card)
