"""The one denoising step of every masked family: predict, propose, choose, commit."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.frames import Rule
from playground.sampling.blocks import Block, block_spans, plan_block
from playground.sampling.denoiser import Cache, Denoiser, Query
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Floats, Proposals, likeliest, propose
from playground.sampling.rules import Step, choose
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.sampling.upload import Upload
from playground.settings.text import TextSettings


@dataclass(frozen=True)
class Layout:
    """The sequence that the model sees: opening, prompt, canvas, closing. None is a hole."""

    prompt: list[int]
    canvas: list[int | None]
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What one step did. There is a proposal for each of `positions`."""

    block: int
    span: range
    positions: list[int]
    proposals: Proposals
    chosen: dict[int, Rule]  # by position
    block_finished: bool
    candidates: list[tuple[int, float]]  # the likeliest tokens at the watched position


class Sampler:
    """One canvas on its way from noise to text. Positions count from the canvas's start."""

    def __init__(
        self, layout: Layout, settings: TextSettings, traits: SamplerTraits, ids: SpecialIds
    ) -> None:
        self.layout, self.settings, self.traits, self.ids = layout, settings, traits, ids
        self.edits = settings.edit_threshold != "off"
        self._offset = len(layout.opening) + len(layout.prompt)
        self._spans = block_spans(self._offset, settings, traits)
        self._given = layout.canvas + [None] * (self._spans[-1].stop - settings.length)
        self.tokens = [ids.mask if token is None else token for token in self._given]
        self.noise = [token is None for token in self._given]
        self.steps_taken = 0
        self.forward_passes = 0
        self.complete = False
        self.scripted: Mapping[int, int] | None = None  # what the next step must write on the canvas
        self.watched: tuple[int, int] | None = None  # a position, and how many candidates to list for it
        self._candidates: list[tuple[int, float]] = []
        self._fixed = [token is not None for token in self._given]  # not open to editing
        self._uses: Counter[int] = Counter()
        self._caches: list[Cache] = [{} for _ in range(2 if settings.cfg_scale > 0 else 1)]
        self._exactly_cached = 0  # how much of the sequence a block-causal model need not compute again
        self._enter_block_from(0)

    @property
    def positions_beyond(self) -> int:
        """How far past the canvas's end the model looks."""
        lookahead = self.settings.lookahead
        return len(self.tokens) - self.settings.length + (0 if lookahead == "off" else lookahead)

    @property
    def positions(self) -> list[int]:
        """What the next step may write: the block's masks and, with editing, all that it has generated."""
        span = range(max(self.block.span.start, 0), self.block.span.stop)
        return [p for p in span if self.noise[p] or (self.edits and not self._fixed[p])]

    def release(self) -> None:
        for cache in self._caches:
            cache.clear()

    def queries(self, upload: Upload) -> list[Query]:
        """The sequence as it stands and, under guidance, again with all that was given masked."""
        layout, mask, block = self.layout, self.ids.mask, self.block
        views = [(layout.prompt, self.tokens)]
        if self.settings.cfg_scale > 0:
            canvas = [t if given is None else mask for t, given in zip(self.tokens, self._given, strict=True)]
            views.append(([mask] * len(layout.prompt), canvas))
        sequences = [[*layout.opening, *prompt, *self._visible(c), *layout.closing] for prompt, c in views]
        rows = [max(self._offset + position - self.traits.shifted, 0) for position in self.positions]
        window = self._window(len(sequences[0]))
        block_length = self.settings.block_length if self.traits.block_causal else None
        last_block = self._offset + block.span.start if block_length else 0
        longest = self._offset + self.settings.length + self.positions_beyond + len(layout.closing)
        return [
            Query(
                tokens,
                rows,
                window,
                cache if block.cached else None,
                block_length,
                last_block,
                longest,
                upload,
            )
            for tokens, cache in zip(sequences, self._caches, strict=True)
        ]

    def proposer(self, upload: Upload) -> Callable[[list[Tensor]], Tensor]:
        """From the logits of this step's queries to its proposals. What that needs joins the upload."""
        processors = processors_for(TextSoFar(self.settings, self._recent_uses(), self.ids.stops), upload)
        barred, draws = upload.integers(self.ids.barred), upload.floats(self._draws(stream=0))

        def from_logits(predictions: list[Tensor]) -> Tensor:
            logits, device = predictions[0], predictions[0].device
            if self.settings.cfg_scale > 0:
                logits = predictions[1] + (self.settings.cfg_scale + 1) * (logits - predictions[1])
            for process in processors:
                process(logits)
            self._candidates = []
            if self.watched and self.watched[0] in self.positions:
                row = logits[self.positions.index(self.watched[0])]
                self._candidates = likeliest(row, barred(device), self.watched[1])
            return propose(logits, barred(device), draws(device), self.settings, self.traits)

        return from_logits

    def commit(self, proposals: Proposals) -> Outcome:
        block, positions = self.block, self.positions
        if block.commits_first_alone and block.steps_taken == 0:
            chosen: dict[int, Rule] = {positions[0]: "quota"}
        else:
            chosen = choose(self._step(positions, proposals))
        tokens = dict(zip(positions, proposals.token.tolist(), strict=True))
        written = {position: int(tokens[position]) for position in chosen}
        if self.scripted is not None:
            written = {p: token for p, token in written.items() if p >= self.settings.length} | dict(
                self.scripted
            )
            self.scripted = None
        self._exactly_cached = self._offset + block.span.start
        self.advance(written)
        finished = self.complete or self.block is not block
        return Outcome(block.index, block.span, positions, proposals, chosen, finished, self._candidates)

    def steer(self, pins: Mapping[int, int], remask: Iterable[int]) -> None:
        """Take a step by hand, and go on from the first block that has masks. What stands is now final."""
        for position in remask:
            self.tokens[position], self.noise[position], self._given[position] = self.ids.mask, True, None
        for position, token in pins.items():
            self.tokens[position], self.noise[position], self._given[position] = token, False, None
        self._fixed = [not noise for noise in self.noise]
        generated = (p for p, given in enumerate(self._given) if given is None and not self.noise[p])
        self._uses = Counter(self.tokens[position] for position in generated)
        self.steps_taken += 1
        self.complete, self._exactly_cached = False, 0
        self.release()
        self._enter_block_from(0)

    def advance(self, written: Mapping[int, int]) -> None:
        """Take the step that writes these tokens."""
        block = self.block
        began_full = not self._masks_in(block.span)
        for position, token in written.items():
            self._write(position, token)
        self.steps_taken += 1
        self.forward_passes += len(self._caches)
        block.steps_taken += 1
        block.edit_passes += began_full

        masks = self._masks_in(block.span)
        if self.edits:
            finished = not masks and (
                (began_full and not written) or block.edit_passes >= self.settings.edit_steps
            )
        else:  # masks beyond the canvas can no longer change it
            finished = not masks or masks[0] >= self.settings.length
        if finished:
            self._enter_block_from(block.index + 1)

    def _write(self, position: int, token: int) -> None:
        if not self.noise[position]:
            self._uses[self.tokens[position]] -= 1
        self.tokens[position], self.noise[position] = token, False
        self._uses[token] += 1

    def _enter_block_from(self, first: int) -> None:
        for index in range(first, len(self._spans)):
            masks = self._masks_in(self._spans[index])
            if masks and masks[0] < self.settings.length:
                self.block: Block = plan_block(index, self._spans[index], masks, self.settings, self.traits)
                return
        self.complete = True

    def _masks_in(self, span: range) -> list[int]:
        return [position for position in range(max(span.start, 0), span.stop) if self.noise[position]]

    def _visible(self, canvas: list[int]) -> list[int]:
        lookahead = 0 if self.traits.block_causal else self.settings.lookahead
        if lookahead == "off":
            return canvas
        stop = self.block.span.stop + lookahead
        return canvas[:stop] + [self.ids.mask] * (stop - len(canvas))

    def _window(self, length: int) -> range:
        if self.traits.block_causal:
            return range(self._exactly_cached, length)
        if not self.block.cached or self.block.steps_taken == 0:
            return range(length)
        start, stop = self._offset + self.block.span.start, self._offset + self.block.span.stop
        return range(start, stop if self.settings.cache == "dual" else length)

    def _step(self, positions: list[int], proposals: Proposals) -> Step:
        def by_position(values: Floats) -> dict[int, np.float32]:
            return dict(zip(positions, values, strict=True))

        return Step(
            index=self.steps_taken,
            masks=[position for position in positions if self.noise[position]],
            revisable={position: self.tokens[position] for position in positions if not self.noise[position]},
            quota=self.block.quota,
            proposal=dict(zip(positions, proposals.token.astype(int).tolist(), strict=True)),
            confidence=by_position(proposals.confidence),
            margin=by_position(proposals.margin),
            entropy=by_position(proposals.entropy),
            random=by_position(self._draws(stream=1)),
            settings=self.settings,
        )

    def _recent_uses(self) -> dict[int, int]:
        if self.traits.penalty_memory is None:
            return self._uses
        memory, cap = self.traits.penalty_memory
        recent = range(max(self.block.span.start - memory, 0), self.block.span.stop)
        known = self.layout.prompt[-memory:] + [self.tokens[p] for p in recent if not self.noise[p]]
        return {token: min(uses, cap) for token, uses in Counter(known[-memory:]).items()}

    def _draws(self, stream: int) -> Floats:
        """A uniform number for each mask. It depends on seed, step and position, and on nothing else."""
        generator = np.random.default_rng([self.steps_taken, stream, self.settings.seed])
        draws = generator.random(len(self.block.span), dtype=np.float32)
        return draws[[position - self.block.span.start for position in self.positions]]


@torch.inference_mode()
def denoise(denoiser: Denoiser, samplers: Sequence[Sampler]) -> list[Outcome]:
    """Advance every canvas by one step, with one call to the model and one copy each way."""
    upload = Upload()
    queries = [sampler.queries(upload) for sampler in samplers]
    proposers = [sampler.proposer(upload) for sampler in samplers]
    predictions = iter(denoiser.predict([query for own in queries for query in own]))
    proposed = [
        proposer([next(predictions) for _ in own]) for proposer, own in zip(proposers, queries, strict=True)
    ]
    on_host = torch.cat(proposed, dim=1).cpu()
    if on_host.isnan().any():
        raise PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")
    parts = on_host.split([len(own[0].rows) for own in queries], dim=1)
    return [sampler.commit(Proposals(*part.numpy())) for sampler, part in zip(samplers, parts, strict=True)]
