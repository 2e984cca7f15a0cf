"""Rounds weights to four bits. The result is the same for every device's kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

GROUP = 32


class FourBits(NamedTuple):
    """A weight is (code - 8) * scale + centre, with a scale and a centre for each group of inputs."""

    codes: Tensor  # (outputs, inputs), uint8 from 0 to 15
    scales: Tensor  # (outputs, inputs / GROUP), float32
    centres: Tensor


def round_to_four_bits(weight: Tensor) -> FourBits:
    """On the weight's own device. Its inputs must be a multiple of GROUP."""
    groups = weight.float().unflatten(1, (-1, GROUP))
    low, high = groups.aminmax(dim=-1, keepdim=True)
    scales = ((high - low) / 15).clamp_min(1e-8)
    codes = ((groups - low) / scales).round().clamp(0, 15).to(torch.uint8)
    return FourBits(codes.flatten(1), scales[..., 0], (low + 8 * scales)[..., 0])
