"""The Hadamard rotation, which spreads a huge value over its neighbours before they are rounded.

Applied to both the weights and the inputs, it leaves their product alone.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 32
_FEWEST_BLOCKS = 16


def rotate(values: Tensor, gain: float = BLOCK**-0.5) -> Tensor:
    """Gives rows, whatever the shape. The gains of the two sides must multiply to 1 / BLOCK."""
    blocks = values.reshape(-1, BLOCK)
    count = len(blocks)
    if count < _FEWEST_BLOCKS:  # for so few, MKL adds in another order, so a batch would change the result
        blocks = functional.pad(blocks, (0, 0, 0, _FEWEST_BLOCKS - count))
    return (blocks @ _hadamard(gain, values.dtype, values.device))[:count].view(-1, values.shape[-1])


@cache
def _hadamard(gain: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    matrix = pair = torch.tensor([[1, 1], [1, -1]], dtype=torch.float32, device="cpu")
    while len(matrix) < BLOCK:
        matrix = torch.kron(pair, matrix)
    return (matrix * gain).to(device, dtype)
