"""The likelihood of a text under masked diffusion, which has only a lower bound.

It is equation 6 of the LLaDA paper: mask k of n tokens, with k uniform, and weigh their log-probabilities by
n / k. That equals the mean log-likelihood over all the orders in which the text could be written.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb
from random import Random

import torch

from playground.sampling.denoiser import Denoiser
from playground.sampling.loop import Sampler
from playground.sampling.upload import Upload


def maskings(span: Sequence[int], samples: int, random: Random) -> Iterator[tuple[Sequence[int], float]]:
    """Positions to mask, with their weights: every choice if `samples` allow, else with k spread evenly."""
    size = len(span)
    if 2**size - 1 <= samples:
        for count in range(1, size + 1):
            yield from ((masked, 1 / (count * comb(size, count))) for masked in combinations(span, count))
        return
    shift = random.random()
    for index in range(samples):
        count = int((index + shift) / samples * size) + 1
        yield random.sample(span, count), size / count / samples


@torch.inference_mode()
def recovered(denoiser: Denoiser, samplers: Sequence[Sampler], tokens: Sequence[int]) -> list[float]:
    """For each canvas, the log-probability that one pass gives to the tokens under its masks."""
    upload, sums = Upload(), []
    predictions = denoiser.predict([query for sampler in samplers for query in sampler.queries(upload)])
    for sampler, logits in zip(samplers, predictions, strict=True):
        # A block may overhang the canvas.
        hidden = [tokens[position] for position in sampler.positions if position < len(tokens)]
        sums.append(logits.log_softmax(-1)[range(len(hidden)), hidden].sum())
        sampler.release()
    return torch.stack(sums).tolist()
