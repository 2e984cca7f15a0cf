"""From logits to one proposal for each masked position. All of it stays on the logits' device."""

from math import log
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.sampling.traits import SamplerTraits
from playground.settings.text import TextSettings

# Below this, dividing by the temperature would overflow float32.
_LOWEST_TEMPERATURE = 1e-6
# Sorting a whole vocabulary is slow on a CPU, and the nucleus nearly always lies within this many tokens.
_LIKELY_NUCLEUS = 512

Floats = NDArray[np.float32]


class Proposals(NamedTuple):
    """The rows of `propose`'s result, on the host. Token ids are exact in float32."""

    token: Floats
    confidence: Floats
    guess: Floats
    guess_confidence: Floats
    margin: Floats
    entropy: Floats


def propose(
    logits: Tensor, barred: Tensor, draws: Tensor, settings: TextSettings, traits: SamplerTraits
) -> Tensor:
    """A (6, positions) tensor in the order of `Proposals`. `draws` has a uniform number for each position."""
    guess = _best_allowed(logits, barred)
    shaped = _shaped(logits, guess, settings, traits)
    token = _draw(shaped, barred, draws) if settings.temperature > 0 else guess

    probabilities = (shaped if traits.scores_filtered else logits).softmax(-1)
    confidence = probabilities.gather(-1, token)
    margin = entropy = torch.zeros_like(confidence)
    named_rule = settings.rule != "off"  # it may read any of them
    if named_rule or settings.order == "margin":
        margin = -probabilities.topk(2).values.diff()
    if named_rule or settings.order == "entropy" or settings.entropy_bound != "off":
        entropy = -(probabilities * probabilities.clamp_min(1e-30).log_()).sum(-1, keepdim=True)
    columns = [token.float(), confidence, guess.float(), probabilities.gather(-1, guess), margin, entropy]
    return torch.cat(columns, dim=1).T


def likeliest(logits: Tensor, barred: Tensor, count: int) -> list[tuple[int, float]]:
    """The top candidates of one position, with their probabilities."""
    probabilities, tokens = logits.softmax(-1).index_fill_(0, barred, -1).topk(count)
    possible = logits[tokens] > -torch.inf  # a constraint may leave fewer
    return list(zip(tokens[possible].tolist(), probabilities[possible].tolist(), strict=True))


def alternatives(
    logits: Tensor, barred: Tensor, count: int, settings: TextSettings, traits: SamplerTraits
) -> list[list[tuple[int, float]]]:
    """Each position's top candidates, with their probabilities measured as confidence is."""
    if traits.scores_filtered:
        logits = _shaped(logits, _best_allowed(logits, barred), settings, traits)
    return ranked(logits.softmax(-1).index_fill_(1, barred, 0), count)


def ranked(probabilities: Tensor, count: int) -> list[list[tuple[int, float]]]:
    highest, tokens = probabilities.topk(min(count, probabilities.shape[-1]))
    return [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), highest.tolist(), strict=True)]


def argmax(values: Tensor) -> Tensor:
    """Of each row, as a column. On a CPU, numpy's is over ten times as fast as torch's."""
    return (torch.from_numpy(values.numpy().argmax(-1)) if values.is_cpu else values.argmax(-1))[:, None]


def invert_cumulative(probabilities: Tensor, draws: Tensor) -> Tensor:
    """A token for each row from one random number, which makes it the same on every device."""
    cumulative = probabilities.cumsum(-1)
    # The target lies in (0, total], so it never lands on a token of probability 0.
    targets = (1 - draws[:, None]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, targets).clamp_max_(probabilities.shape[-1] - 1)


def _shaped(logits: Tensor, guess: Tensor, settings: TextSettings, traits: SamplerTraits) -> Tensor:
    if settings.temperature > 0 or (traits.scores_filtered and traits.filters_when_greedy):
        return _temper_and_filter(logits, guess, settings, traits)
    return logits


def _best_allowed(logits: Tensor, barred: Tensor) -> Tensor:
    # Barring in place and restoring spares a copy of the whole matrix.
    saved = logits.index_select(1, barred)
    logits.index_fill_(1, barred, -torch.inf)
    best = argmax(logits)
    logits.index_copy_(1, barred, saved)
    return best


def _temper_and_filter(
    logits: Tensor, guess: Tensor, settings: TextSettings, traits: SamplerTraits
) -> Tensor:
    shaped = logits - logits.gather(-1, guess)
    if settings.temperature > 0:
        shaped /= max(settings.temperature, _LOWEST_TEMPERATURE)
    if settings.min_p:
        shaped.masked_fill_(shaped < log(settings.min_p), -torch.inf)
    if settings.top_k == 0 and settings.top_p == 1:
        return shaped
    # The guess sits at 0 and always stays, even where barred tokens alone would fill the filter.
    cutoff = _lowest_kept(shaped, settings.top_k, settings.top_p, traits.top_p_first).clamp_max(0)
    return shaped.masked_fill_(shaped < cutoff, -torch.inf)


def _lowest_kept(logits: Tensor, top_k: int, top_p: float, top_p_first: bool) -> Tensor:
    width = logits.shape[-1]
    count = top_k or (_LIKELY_NUCLEUS if logits.is_cpu else width)
    top = logits.topk(min(count, width)).values
    if top_p == 1:
        return top[:, -1:]
    total = (top if top_k and not top_p_first else logits).logsumexp(-1, keepdim=True)
    mass = (top - total).exp().cumsum(-1)
    if not top_k and count < width and bool((mass[:, -1] <= top_p).any()):
        return _lowest_kept(logits, width, top_p, top_p_first)
    # A token stays when the tokens ranked above it hold at most top_p.
    return top.gather(-1, (mass[:, :-1] <= top_p).sum(-1, keepdim=True))


def _draw(logits: Tensor, barred: Tensor, draws: Tensor) -> Tensor:
    return invert_cumulative(logits.index_fill(1, barred, -torch.inf).softmax(-1), draws)
