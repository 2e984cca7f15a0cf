"""Rounds weights to four bits, knowing nothing but the weights. It runs on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

GROUP = 32
_FITS = 3  # each further one lowers the error by less than 1%
_POWER = 6
_MOST_EMPHASIS = 8


class FourBits(NamedTuple):
    """A weight is (code - 8) * scale + centre, with a scale and a centre for each group of inputs."""

    codes: Tensor  # (outputs, inputs), uint8 from 0 to 15
    scales: Tensor  # (outputs, inputs / GROUP), float32
    centres: Tensor


def round_to_four_bits(weight: Tensor) -> FourBits:
    """On the weight's own device. Its inputs must be a multiple of GROUP."""
    groups = weight.float().unflatten(1, (-1, GROUP))
    scales, lowest = fit_levels(groups, emphasis_of_inputs(weight).view(-1, GROUP) ** _POWER, dim=-1)
    codes = nearest_levels(groups, scales, lowest).to(torch.uint8)
    return FourBits(codes.flatten(1), scales[..., 0], (lowest + 8 * scales)[..., 0])


def emphasis_of_inputs(weight: Tensor) -> Tensor:
    """How far each input's largest weights stand out: 1 for an ordinary input.

    In a trained model, the few inputs with huge activations have a few huge weights too. An error in any
    weight of such an input costs far more than one elsewhere.
    """
    largest = torch.maximum(weight.amax(), -weight.amin()).float().clamp_min(1e-30)
    # Cubing and squaring are much quicker than a general power. Slices keep the copies small.
    powers = [(rows.float() / largest).pow_(3).square_().sum(0) for rows in weight.split(1024)]
    sizes = torch.stack(powers).sum(0) ** (1 / _POWER)
    ordinary = sizes.sort().values[len(sizes) * 2 // 3]  # above the median, which may be padding
    return (sizes / ordinary.clamp_min(1e-30)).clamp_(1, _MOST_EMPHASIS)


def fit_levels(groups: Tensor, importance: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The spacing and the lowest of 16 even levels for each group along `dim`, by weighted least squares."""
    share = importance / importance.sum(dim, keepdim=True)
    lowest = groups.amin(dim, keepdim=True)
    spacing = (groups.amax(dim, keepdim=True) - lowest) / 15
    mean = (groups * share).sum(dim, keepdim=True)
    centred = groups - mean
    for _ in range(_FITS):
        codes = nearest_levels(groups, spacing, lowest)
        mean_code = (codes * share).sum(dim, keepdim=True)
        weighted = codes.sub_(mean_code) * share
        variance = codes.mul_(weighted).sum(dim, keepdim=True).clamp_min_(1e-12)
        spacing = weighted.mul_(centred).sum(dim, keepdim=True).div_(variance).clamp_min_(0)
        lowest = mean - spacing * mean_code
    return spacing, lowest


def nearest_levels(groups: Tensor, spacing: Tensor, lowest: Tensor) -> Tensor:
    return (groups - lowest).div_(spacing.clamp_min(1e-30)).round_().clamp_(0, 15)
