"""Chooses the length of each hole such as [MASK*1..8]: the one whose masks the model is surest of."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor

from playground.engines.text.prompts import Hole
from playground.sampling.blocks import block_spans
from playground.sampling.denoiser import Cache, Denoiser, Query
from playground.sampling.loop import Sampler
from playground.sampling.upload import Upload
from playground.settings.holes import MOST_LENGTHS

_MOST_ROWS = 16  # of one hole at one length
_TOKENS_A_STEP = 256  # about an ordinary step's; short texts are tried at several lengths at once


def lengths_to_try(least: int, most: int) -> list[int]:
    """Every one, or else the shortest, and longer ones at even ratios."""
    if most - least < MOST_LENGTHS:
        return list(range(least, most + 1))
    half = MOST_LENGTHS // 2
    longer = least - 1 + np.geomspace(half, most - least + 1, half + 1).round().astype(int)
    return sorted({*range(least, least + half), *longer.tolist()})


class LengthTrials:
    """Trial n gives every hole its nth length, so several holes cost no more than one.

    The trials are spread over steps of the run, so that other runs go on meanwhile.
    """

    def __init__(self, sampler: Sampler, holes: Sequence[Hole]) -> None:
        self._sampler, self._holes = sampler, holes
        self._lengths = [lengths_to_try(self._least(hole), hole.most) for hole in holes]
        count = max(map(len, self._lengths))
        self._trials = [[own[min(n, len(own) - 1)] for own in self._lengths] for n in range(count)]
        layout = sampler.layout
        self._longest = layout.offset + sampler.canvas.length + len(layout.closing)
        self._at_once = 1 if sampler.traits.renoises else max(_TOKENS_A_STEP // self._longest, 1)
        self.steps_left = ceil(count / self._at_once)
        self._scores: list[list[float]] = []  # by trial and hole
        # A block-causal model reads the text before the holes in the same way in every trial.
        self._cache: Cache = {}

    @torch.inference_mode()
    def score_next(self, denoiser: Denoiser) -> list[list[float]]:
        """The next step's one pass. Its scores count only once they are given to `note`."""
        trials, upload = self._trials[len(self._scores) :][: self._at_once], Upload()
        predictions = denoiser.predict([self._sampler.trial(self._query(trial, upload)) for trial in trials])
        return [self._score(trial, logits) for trial, logits in zip(trials, predictions, strict=True)]

    def note(self, scores: list[list[float]]) -> None:
        self._scores += scores
        self.steps_left -= 1

    def unused(self) -> frozenset[int]:
        """The positions that the best lengths leave over."""
        scores = np.array(self._scores)
        return self._left_over([own[scores[: len(own), n].argmax()] for n, own in enumerate(self._lengths)])

    def _score(self, trial: Sequence[int], logits: Tensor) -> list[float]:
        """For each hole, the mean confidence in its masks' best tokens. One that pins have filled is sure."""
        starts, scored = self._sampler.layout.word_starts, self._scored(trial)
        probabilities = logits.softmax(-1)
        probabilities[:, list(self._sampler.ids.barred)] = 0
        for row, position in enumerate(p for masks in scored for p in masks):
            if starts and position in starts.positions:
                probabilities[row, starts.joining(logits.device)] = 0
        best = iter(probabilities.amax(-1).tolist())
        return [float(np.mean([next(best) for _ in masks] or [1.0])) for masks in scored]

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
        if not traits.block_causal:
            return Query(tokens, rows, range(len(tokens)), upload=upload)
        # All from the first hole's block on is one block, so that it sees what follows.
        spans = block_spans(layout.offset, sampler.settings, traits)
        block_length = 1 if traits.causal_prefix else sampler.settings.block_length
        last_block = layout.offset + next(span.start for span in spans if self._holes[0].start in span)
        cache = self._cache if self._at_once == 1 else None
        window = range(min(last_block, *rows) if cache and self._scores else 0, len(tokens))
        return Query(tokens, rows, window, cache, block_length, last_block, self._longest, upload)
