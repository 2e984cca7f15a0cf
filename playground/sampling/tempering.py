"""From a whole block's logits to its probabilities and proposals, with one exponential for each logit."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from playground.devices.triton_support import failure_in
from playground.sampling.draws import Draw, InverseDraw
from playground.sampling.propose import argmax

# Lower still, probabilities would become subnormal numbers, which a CPU multiplies very slowly.
_LOWEST_EXPONENT = -60.0


class Tempered(NamedTuple):
    probabilities: Tensor  # (positions, vocabulary)
    proposals: Tensor  # (6, positions), in the order of `Proposals`


def soft_capped(logits: Tensor, cap: float) -> Tensor:
    """In float32. Logits that are so already are overwritten."""
    return logits.float().div_(cap).tanh_().mul_(cap)


def temper(
    logits: Tensor, temperature: float, draw: Draw | None = None, cap: float | None = None
) -> Tempered:
    """The logits are overwritten. With `cap`, they are yet to be capped. Without `draw`, the best wins."""
    logits = logits.float()
    # On a CPU, a row at a time stays in the cache.
    size = max(2**18 // logits.shape[1], 1) if logits.is_cpu else len(logits)
    parts = [
        _into_probabilities(soft_capped(rows, cap) if cap else rows, temperature)
        for rows in logits.split(size)
    ]
    best, entropy = map(torch.cat, zip(*parts, strict=True))
    token = draw(logits) if draw else best
    columns = [token, logits.gather(-1, token), best, logits.gather(-1, best), entropy * 0, entropy]
    return Tempered(logits, torch.cat([column.float() for column in columns], dim=1).T)


def temper_on_triton(logits: Tensor, temperature: float, draw: Draw | None, cap: float) -> Tempered:
    from playground.sampling import triton_tempering

    assert draw is None or isinstance(draw, InverseDraw)
    uniform = draw.uniform(logits.device) if draw else None
    return Tempered(logits, triton_tempering.temper(logits, cap, temperature, uniform))


@cache
def kernel_failure(card: torch.device, dtype: torch.dtype) -> str | None:
    generator = torch.Generator().manual_seed(0)
    logits = (8 * torch.randn(4, 9000, generator=generator)).to(card, dtype)
    draw = InverseDraw(torch.rand(4, generator=generator).to)
    exact = temper(logits.clone(), 0.7, draw, 30.0)

    def trial() -> None:
        for ours, theirs in zip(temper_on_triton(logits, 0.7, draw, 30.0), exact, strict=True):
            torch.testing.assert_close(ours.float(), theirs, atol=0.02, rtol=0)

    return failure_in(trial, "the sampler")


def _into_probabilities(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """In place. It returns each row's best token and its entropy."""
    best = argmax(logits)
    weights = logits.sub_(logits.gather(-1, best)).div_(temperature).clamp_min_(_LOWEST_EXPONENT).exp()
    total = weights.sum(-1, keepdim=True)
    entropy = total.log() - logits.mul_(weights).sum(-1, keepdim=True) / total
    torch.div(weights, total, out=logits)
    return best, entropy
