"""Chooses the length of each hole such as [MASK*1..8]: the one whose masks the model is surest of."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import ceil

import numpy as np
import torch
from torch import Tensor

from playground.engines.text.prompts import Hole
from playground.sampling.blocks import block_spans
from playground.sampling.denoiser import Denoiser, Query
from playground.sampling.loop import Sampler
from playground.sampling.upload import Upload

# These bound the cost of a range of any width.
MOST_LENGTHS = 16
_MOST_ROWS = 16  # of one hole at one length


def lengths_to_try(least: int, most: int) -> list[int]:
    """Every one, or else the shortest, and longer ones at even ratios."""
    if most - least < MOST_LENGTHS:
        return list(range(least, most + 1))
    half = MOST_LENGTHS // 2
    longer = least - 1 + np.geomspace(half, most - least + 1, half + 1).round().astype(int)
    return sorted({*range(least, least + half), *longer.tolist()})


class Probe:
    """Trial n gives every hole its nth length, so several holes cost no more than one."""

    def __init__(self, sampler: Sampler, holes: Sequence[Hole]) -> None:
        self._sampler, self._holes = sampler, holes
        self._lengths = [lengths_to_try(self._least(hole), hole.most) for hole in holes]
        count = max(map(len, self._lengths))
        self._trials = [[own[min(n, len(own) - 1)] for own in self._lengths] for n in range(count)]

    def unused(self, confidences: Iterable[float]) -> frozenset[int]:
        """The positions that the best lengths leave over. A length that pins have filled counts as sure."""
        remaining = iter(confidences)
        means = [
            [np.mean(list(islice(remaining, len(masks))) or [1.0]) for masks in self._scored(trial)]
            for trial in self._trials
        ]
        best = (int(np.argmax([row[n] for row in means[: len(own)]])) for n, own in enumerate(self._lengths))
        return self._left_over([own[index] for own, index in zip(self._lengths, best, strict=True)])

    def queries(self, upload: Upload) -> list[Query]:
        return [self._query(trial, upload) for trial in self._trials]

    def confidences(self, predictions: Iterable[Tensor]) -> Tensor:
        """Of the best token that each scored mask may take."""
        starts, found = self._sampler.layout.word_starts, []
        for trial, logits in zip(self._trials, predictions, strict=True):
            probabilities = logits.softmax(-1)
            probabilities[:, list(self._sampler.ids.barred)] = 0
            for row, position in enumerate(p for masks in self._scored(trial) for p in masks):
                if starts and position in starts.positions:
                    probabilities[row, starts.joining(logits.device)] = 0
            found.append(probabilities.amax(-1)[: sum(map(len, self._scored(trial)))])
        return torch.cat(found)

    def _least(self, hole: Hole) -> int:
        """What a fork has pinned stays within the hole."""
        pinned = (n + 1 for n in range(hole.most) if not self._sampler.canvas.noise[hole.start + n])
        return max([hole.least, *pinned])

    def _scored(self, trial: Sequence[int]) -> list[list[int]]:
        spans = (range(hole.start, hole.start + n) for hole, n in zip(self._holes, trial, strict=True))
        masks = map(self._sampler.canvas.masks_in, spans)
        return [own[:: ceil(len(own) / _MOST_ROWS) or 1] for own in masks]

    def _left_over(self, lengths: Sequence[int]) -> frozenset[int]:
        pairs = zip(self._holes, lengths, strict=True)
        return frozenset(p for hole, n in pairs for p in range(hole.start + n, hole.start + hole.most))

    def _query(self, trial: Sequence[int], upload: Upload) -> Query:
        sampler, left_over = self._sampler, self._left_over(trial)
        layout, traits, canvas = sampler.layout, sampler.traits, sampler.canvas
        kept = [position for position in range(canvas.length) if position not in left_over]
        tokens = [*layout.opening, *layout.prompt, *(canvas.tokens[p] for p in kept), *layout.closing]
        row_of: Mapping[int, int] = {
            p: max(layout.offset + n - traits.shifted, 0) for n, p in enumerate(kept)
        }
        rows = [row_of[position] for masks in self._scored(trial) for position in masks] or [0]
        block_length, last_block = None, 0
        if (
            traits.block_causal
        ):  # all from the first hole's block on is one block, so that it sees what follows
            spans = block_spans(layout.offset, sampler.settings, traits)
            block_length = 1 if traits.causal_prefix else sampler.settings.block_length
            last_block = layout.offset + next(span.start for span in spans if self._holes[0].start in span)
        return Query(tokens, rows, range(len(tokens)), None, block_length, last_block, upload=upload)


@torch.inference_mode()
def probe(denoiser: Denoiser, sampler: Sampler, holes: Sequence[Hole]) -> frozenset[int]:
    """One pass over all the lengths. It gives the positions that the chosen ones leave unused."""
    trials = Probe(sampler, holes)
    return trials.unused(trials.confidences(denoiser.predict(trials.queries(Upload()))).tolist())
