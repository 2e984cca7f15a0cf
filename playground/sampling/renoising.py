"""Samplers for a model without a mask token, whose noise is random tokens.

Such a model reads finished text causally, and always computes a whole block. Each pass is also told what
the last one expected at each position, which is called self-conditioning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from torch import Tensor

from playground.sampling.canvas import Layout, Writes
from playground.sampling.constraints.guide import Guide
from playground.sampling.denoiser import Cache, Conditioning, Query
from playground.sampling.draws import Draws, PositionDraws, SequentialDraws
from playground.sampling.loop import Outcome, Sampler
from playground.sampling.propose import Proposals, likeliest, ranked
from playground.sampling.quotas import late_split
from playground.sampling.step import Decision
from playground.sampling.tempering import soft_capped, temper, temper_on_triton
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.sampling.upload import Upload
from playground.settings.caps import blocks
from playground.settings.text import TextSettings

TRAITS = SamplerTraits(
    parallel_quota_rule=late_split, block_causal=True, causal_prefix=True, scores_filtered=True, renoises=True
)
_LOWEST_TEMPERATURE = 0.002
_BARRED = -1e4  # a logit, which capping makes the lowest that there is


@dataclass(frozen=True)
class RenoisingModel:
    """What the samplers need to know of a checkpoint."""

    vocabulary_size: int
    expected_embeddings: Callable[[Tensor], Tensor]  # from (positions, vocabulary) probabilities
    draws_in_sequence: bool  # as transformers' `generate` does, so that a seed gives its tokens
    logit_cap: float
    has_kernel: bool  # whether the sampler's Triton kernels run on its device
    hottest: float  # the temperature falls from this towards `coldest` during a block
    coldest: float
    stable_passes: int  # a block ends once its best tokens have stood for so many passes,
    sure_entropy: float  # and their mean entropy is below this
    ends: tuple[int, ...]
    padding: int | None


class RenoisingSampler(Sampler):
    """What it commits stays, as with a masked model. So named rules and constraints work as they do there."""

    _expected: Tensor | None  # by the last pass
    _expected_next: Tensor | None  # kept apart, so that a step that fails can be repeated

    def __init__(
        self,
        layout: Layout,
        settings: TextSettings,
        ids: SpecialIds,
        model: RenoisingModel,
        pictures: Mapping[str, Tensor],
        guide: Guide | None = None,
    ) -> None:
        super().__init__(layout, settings, TRAITS, ids, guide)
        self._model, self._pictures = model, pictures
        self._cache: Cache = {}
        self._draws_of_noise: Draws = PositionDraws(settings, model.vocabulary_size)
        self._passes_a_block = ceil(settings.steps / blocks(dict(settings)))

    def queries(self, upload: Upload) -> list[Query]:
        canvas, span, forced = self.canvas, self.block.span, self._guided.forced if self._guided else {}
        before = [*self.layout.opening, *self.layout.prompt, *canvas.tokens[: span.start]]
        noise = self._draws_of_noise.noise(self.steps_taken)
        shown = [forced.get(p, noise[p - span.start] if canvas.noise[p] else canvas.tokens[p]) for p in span]
        certain = [p in forced or self._stays(p) for p in span]
        conditioning = None if self._expected is None else Conditioning(self._expected, certain)
        query = self._query(before + shown, len(before), upload)
        return [replace(query, conditioning=conditioning, reuse=self.layout.reuse)]

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        self._draws_of_noise = PositionDraws(self.settings, self._model.vocabulary_size)

    def trial(self, query: Query) -> Query:
        """Every trial has the same noise, so that only the lengths differ."""
        size, start = self.settings.block_length, query.last_block
        tokens = query.tokens + [self.canvas.mask] * (start + size - len(query.tokens))
        noise = PositionDraws(self.settings, self._model.vocabulary_size).noise(0)
        tokens = [noise[(p - start) % size] if t == self.canvas.mask else t for p, t in enumerate(tokens)]
        return replace(self._query(tokens, start, query.upload), rows=query.rows)

    def proposer(self, upload: Upload) -> Callable[[list[Tensor]], Tensor]:
        rows, propose = upload.integers(self._rows()), super().proposer(upload)

        def from_logits(predictions: list[Tensor]) -> Tensor:
            asked = predictions[0][rows(predictions[0].device)]
            self._expect(temper(predictions[0], self._temperature()).probabilities)
            return propose([asked])

        return from_logits

    def advance(self, writes: Writes) -> None:
        self._expected, self._expected_next = self._expected_next, None
        super().advance(writes)

    def release(self) -> None:
        self._cache.clear()
        self._expected = self._expected_next = None
        super().release()

    def steer(self, writes: Writes) -> None:
        self._cache.clear()
        super().steer(writes)

    def _enter_block(self, index: int) -> None:
        self._expected = self._expected_next = None
        super()._enter_block(index)

    def _query(self, tokens: list[int], start: int, upload: Upload) -> Query:
        window, longest = range(start, len(tokens)), self.layout.offset + len(self.canvas.tokens)
        return Query(tokens, list(window), window, self._cache, 1, start, longest, upload, self._pictures)

    def _rows(self) -> list[int]:
        return [position - self.block.span.start for position in self.positions]

    def _stays(self, position: int) -> bool:
        return not self.canvas.noise[position]

    def _expect(self, probabilities: Tensor) -> None:
        self._expected_next = self._model.expected_embeddings(probabilities)

    def _temperature(self) -> float:
        """Dividing by nearly 0 would leave no entropy to choose by, so 0 keeps the usual temperatures."""
        model, asked = self._model, self.settings.temperature
        hottest = max(asked, _LOWEST_TEMPERATURE) if asked else model.hottest
        coldest = model.coldest * hottest / model.hottest
        left = max(self._passes_a_block - self.block.steps_taken, 1)
        return coldest + (hottest - coldest) * left / self._passes_a_block

    def _settings_of_step(self) -> TextSettings:
        temperature = self._temperature() if self.settings.temperature else 0.0
        return self.settings.model_copy(update={"temperature": temperature})


class EntropyBoundSampler(RenoisingSampler):
    """The authors' sampler. Each pass accepts the surest draws anew, and all else turns back into noise."""

    def __init__(
        self,
        layout: Layout,
        settings: TextSettings,
        ids: SpecialIds,
        model: RenoisingModel,
        pictures: Mapping[str, Tensor],
    ) -> None:
        super().__init__(layout, settings, ids, model, pictures)
        self.drafts = self._revises = True
        if model.draws_in_sequence:
            self._draws_of_noise = SequentialDraws(settings, model.vocabulary_size)
        self._padded: dict[int, int] = {}

    def queries(self, upload: Upload) -> list[Query]:
        return [replace(query, uncapped=True) for query in super().queries(upload)]

    def proposer(self, upload: Upload) -> Callable[[list[Tensor]], Tensor]:
        span, starts, positions = self.block.span, self.layout.word_starts, self.positions
        cap, how = self._model.logit_cap, temper_on_triton if self._model.has_kernel else temper
        rows, none_barred = upload.integers(self._rows()), upload.integers([])
        draw = self._draws_of_noise.drawer(self.steps_taken, upload) if self.settings.temperature else None

        def from_logits(predictions: list[Tensor]) -> Tensor:
            logits, device = predictions[0], predictions[0].device
            if starts:
                for position in set(starts.positions).intersection(positions):
                    logits[position - span.start].index_fill_(0, starts.joining(device), _BARRED)
            self._candidates = []
            if self.watched and self.watched[0] in positions:
                watched = soft_capped(logits[self.watched[0] - span.start].clone(), cap)
                self._candidates = likeliest(watched, none_barred(device), self.watched[1])
            tempered = how(logits, self._temperature(), draw, cap)
            if self.listed:
                self.alternatives = ranked(tempered.probabilities[rows(device)], self.listed)
            if not self._is_last_pass():
                self._expect(tempered.probabilities)
            return tempered.proposals[:, rows(device)]

        return from_logits

    def commit(self, proposals: Proposals) -> Outcome:
        return replace(super().commit(proposals), forced=self._padded)

    def advance(self, writes: Writes) -> None:
        if self.scripted_end is not None:
            self._ends_block, self.scripted_end = self.scripted_end, None
        self._draws_of_noise.note_pass(self._ends_block)
        super().advance(writes)

    def _enter_block(self, index: int) -> None:
        self._ends_block = False
        self._best_so_far: list[bytes] = []  # the best tokens of each pass
        self._shown: dict[int, tuple[float, float]] = {}  # each draft's token and confidence
        super()._enter_block(index)

    def _stays(self, position: int) -> bool:
        return self.canvas.final[position]

    def _goes_on_denoising(self, found_nothing_to_edit: bool) -> bool:
        return not self._ends_block

    def _is_last_pass(self) -> bool:
        return self.block.steps_taken + 1 >= self._passes_a_block

    def _decide(self, tokens: dict[int, int], proposals: Proposals) -> Decision:
        positions, accepted = list(tokens), self._accepted(proposals)
        self._padded, self._ends_block = {}, self._has_settled(proposals) or self._is_last_pass()
        if self._ends_block:
            proposals.token[:], proposals.confidence[:] = proposals.guess, proposals.guess_confidence
            self._pad_after_the_end(positions, proposals)
            return Decision(
                {p: "entropy_bound" if row in accepted else "quota" for row, p in enumerate(positions)}
            )
        # A draft that hardly changes is not told again, or a trace would hold every cell of every pass.
        shown = {
            positions[r]: (proposals.token[r], round(float(proposals.confidence[r]), 2)) for r in accepted
        }
        changed = [p for p, draft in shown.items() if draft != self._shown.get(p)]
        dropped = [p for p in positions if p not in shown and not self.canvas.noise[p]]
        self._shown = shown
        return Decision(dict.fromkeys(changed, "entropy_bound"), dropped)

    def _accepted(self, proposals: Proposals) -> set[int]:
        """The surest rows, for as long as the entropy of those before each is within the bound."""
        order = np.argsort(proposals.entropy, kind="stable")
        entropies = proposals.entropy[order].astype(np.float64)
        return set(order[entropies.cumsum() - entropies <= float(self.settings.entropy_bound)].tolist())

    def _has_settled(self, proposals: Proposals) -> bool:
        best, needed = proposals.guess.tobytes(), self._model.stable_passes
        is_stable = self._best_so_far[::-1][:needed] == [best] * needed
        self._best_so_far.append(best)
        return is_stable and float(proposals.entropy.mean()) < self._model.sure_entropy

    def _pad_after_the_end(self, positions: Sequence[int], proposals: Proposals) -> None:
        """As the authors do. Not on a canvas, where an end token may only leave its hole shorter."""
        canvas, padding = self.canvas, self._model.padding
        if padding is None or not self.settings.early_stop or self.settings.canvas:
            return
        ends = np.flatnonzero(np.isin(proposals.token, self._model.ends))
        for row in range(ends[0] + 1, len(positions)) if len(ends) else ():
            proposals.token[row] = padding
            if positions[row] < canvas.length:
                self._padded[positions[row]] = padding
