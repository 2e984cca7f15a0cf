"""The one denoising step of every masked family: predict, propose, choose, commit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.frames import Rule
from playground.sampling.choose import choose
from playground.sampling.denoiser import Cache, Denoiser, Query
from playground.sampling.propose import Floats, Proposals, propose
from playground.sampling.sampler import Sampler, SpecialIds
from playground.settings import TextSettings


@dataclass(frozen=True)
class Layout:
    """The sequence that the model sees: opening, prompt, canvas, closing. None is a hole."""

    prompt: list[int]
    canvas: list[int | None]
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What one step did. `chosen` holds indices into `positions`, as do the proposals."""

    block: int
    span: range
    positions: list[int]
    proposals: Proposals
    chosen: dict[int, Rule]


class Denoising:
    """One canvas on its way from noise to text. Positions count from the canvas's start."""

    def __init__(self, layout: Layout, settings: TextSettings, sampler: Sampler, ids: SpecialIds) -> None:
        self.layout, self.settings, self.sampler, self.ids = layout, settings, sampler, ids
        self.tokens = [ids.mask if token is None else token for token in layout.canvas]
        self.noise = [token is None for token in layout.canvas]
        self.steps_taken = 0
        self.forward_passes = 0
        self.block = -1
        self.span = range(0)
        self.positions: list[int] = []  # the masks left in the block
        self._quotas: list[int] = []
        self._uses: Counter[int] = Counter()
        self._caches: list[Cache] = []
        self._block_is_new = self._must_commit_first = False
        self._enter_next_block()

    @property
    def complete(self) -> bool:
        return not self.positions

    def release(self) -> None:
        self._caches = []

    def queries(self) -> list[Query]:
        """The sequence as it stands and, under guidance, again with all that was given masked."""
        layout, mask = self.layout, self.ids.mask
        views = [(layout.prompt, self.tokens)]
        if self.settings.cfg_scale > 0:
            canvas = [
                t if given is None else mask for t, given in zip(self.tokens, layout.canvas, strict=True)
            ]
            views.append(([mask] * len(layout.prompt), canvas))
        sequences = [[*layout.opening, *prompt, *self._visible(c), *layout.closing] for prompt, c in views]

        offset = len(layout.opening) + len(layout.prompt)
        rows = [max(offset + position - self.sampler.shifted, 0) for position in self.positions]
        window = range(len(sequences[0]))
        if self._caches and not self._block_is_new:
            stop = offset + self.span.stop if self.settings.cache == "dual" else window.stop
            window = range(offset + self.span.start, stop)
        caches: Sequence[Cache | None] = self._caches or [None] * len(views)
        return [Query(tokens, rows, window, cache) for tokens, cache in zip(sequences, caches, strict=True)]

    def propose(self, predictions: list[Tensor]) -> Tensor:
        logits = predictions[0]
        if self.settings.cfg_scale > 0:
            logits = predictions[1] + (self.settings.cfg_scale + 1) * (logits - predictions[1])
        if penalties := self._penalties():
            penalised = torch.tensor(list(penalties), device=logits.device)
            logits[:, penalised] -= logits.new_tensor(list(penalties.values()))
        barred = torch.tensor(self.ids.barred, device=logits.device)
        draws = torch.from_numpy(self._draws(stream=0)).to(logits.device)
        return propose(logits, barred, draws, self.settings, self.sampler)

    def commit(self, proposals: Proposals) -> Outcome:
        quota = self._quotas.pop(0)
        if self._must_commit_first:
            chosen: dict[int, Rule] = {0: "quota"}
        else:
            chosen = choose(proposals, quota, self._draws(stream=1), self.settings)
        outcome = Outcome(self.block, self.span, self.positions, proposals, chosen)
        for index in chosen:
            position, token = self.positions[index], int(proposals.token[index])
            self.tokens[position], self.noise[position] = token, False
            self._uses[token] += 1
        self.steps_taken += 1
        self.forward_passes += 2 if self.settings.cfg_scale > 0 else 1
        self.positions = [position for position in self.positions if self.noise[position]]
        self._block_is_new = self._must_commit_first = False
        if not self.positions:
            self._enter_next_block()
        return outcome

    def _enter_next_block(self) -> None:
        settings, length = self.settings, len(self.tokens)
        while not self.positions and self.span.stop < length:
            self.block += 1
            self.span = range(self.span.stop, min(self.span.stop + settings.block_length, length))
            self.positions = [position for position in self.span if self.noise[position]]
        if not self.positions:
            return
        masks, steps = len(self.positions), ceil(settings.steps / ceil(length / settings.block_length))
        parallel = settings.threshold != "off" or settings.entropy_bound != "off"
        rule = (parallel and self.sampler.parallel_quota_rule) or self.sampler.quota_rule
        cached = settings.cache != "none" and steps > 1
        self._caches = [{} for _ in range(2 if settings.cfg_scale > 0 else 1)] if cached else []
        self._block_is_new = True
        # A shifted model predicts the block's first token from outside the cached steps' window,
        # so the one full pass must settle it.
        self._must_commit_first = cached and self.sampler.shifted and self.noise[self.span.start]
        self._quotas = [1, *rule(masks - 1, steps - 1)] if self._must_commit_first else rule(masks, steps)

    def _visible(self, canvas: list[int]) -> list[int]:
        if self.settings.lookahead == "off":
            return canvas
        stop = self.span.stop + self.settings.lookahead
        return canvas[:stop] + [self.ids.mask] * (stop - len(canvas))

    def _penalties(self) -> dict[int, float]:
        settings, penalties = self.settings, {}
        if settings.frequency_penalty:
            penalties = {
                token: settings.frequency_penalty * uses for token, uses in self._recent_uses().items()
            }
        if settings.eos_penalty:
            penalties |= {token: penalties.get(token, 0) + settings.eos_penalty for token in self.ids.stops}
        return penalties

    def _recent_uses(self) -> dict[int, int]:
        if self.sampler.penalty_memory is None:
            return self._uses
        memory, cap = self.sampler.penalty_memory
        recent = range(max(self.span.start - memory, 0), self.span.stop)
        known = self.layout.prompt[-memory:] + [self.tokens[p] for p in recent if not self.noise[p]]
        return {token: min(uses, cap) for token, uses in Counter(known[-memory:]).items()}

    def _draws(self, stream: int) -> Floats:
        """A uniform number for each mask. It depends on seed, step and position, and on nothing else."""
        generator = np.random.default_rng([self.steps_taken, stream, self.settings.seed])
        draws = generator.random(len(self.span), dtype=np.float32)
        return draws[[position - self.span.start for position in self.positions]]


@torch.inference_mode()
def denoise(denoiser: Denoiser, canvases: Sequence[Denoising]) -> list[Outcome]:
    """Advance every canvas by one step, with one call to the model and one transfer to the host."""
    queries = [canvas.queries() for canvas in canvases]
    predictions = iter(denoiser.predict([query for own in queries for query in own]))
    proposed = [
        canvas.propose([next(predictions) for _ in own])
        for canvas, own in zip(canvases, queries, strict=True)
    ]
    on_host = torch.cat(proposed, dim=1).cpu()
    if on_host.isnan().any():
        raise PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")
    parts = on_host.split([len(canvas.positions) for canvas in canvases], dim=1)
    return [canvas.commit(Proposals(*part.numpy())) for canvas, part in zip(canvases, parts, strict=True)]
