"""The one denoising step of every family: predict, propose, choose, commit."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.sampling import registry
from playground.sampling.blocks import Block, Grid
from playground.sampling.canvas import Canvas, Layout, Writes
from playground.sampling.constraints.guide import Guide
from playground.sampling.constraints.step import GuidedStep
from playground.sampling.denoiser import Denoiser, Query
from playground.sampling.processors import TextSoFar, processors_for
from playground.sampling.propose import Floats, Proposals, alternatives, likeliest, propose, ranked
from playground.sampling.rules import choose
from playground.sampling.sight import Sight
from playground.sampling.speculation import positions_to_verify, verify
from playground.sampling.step import Decision, Step, StepRandom
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.sampling.upload import Upload
from playground.settings.text import TextSettings


@dataclass(frozen=True)
class Outcome:
    """What one step did. There is a proposal for each of `positions`."""

    block: int
    span: range
    positions: list[int]
    proposals: Proposals
    decision: Decision
    drafted: bool  # what it committed may still change
    block_finished: bool
    candidates: list[tuple[int, float]]  # the likeliest tokens at the watched position
    forced: Mapping[int, int]  # what a constraint wrote, whatever was proposed


class Sampler:
    """One canvas on its way from noise to text. Positions count from the canvas's start."""

    block: Block

    def __init__(
        self,
        layout: Layout,
        settings: TextSettings,
        traits: SamplerTraits,
        ids: SpecialIds,
        guide: Guide | None = None,
    ) -> None:
        self.layout, self.settings, self.traits, self.ids = layout, settings, traits, ids
        self.rule = registry.find(settings.rule)
        self._edits = settings.edit_threshold != "off"
        self._revises = self._edits or bool(self.rule and self.rule.remasks)
        self.drafts = self._revises or settings.speculate  # a token is final only once its block is
        self._grid = Grid(layout.offset, settings, traits)
        self.canvas = Canvas(layout.canvas, self._grid.overhang, ids.mask)
        self.sight = Sight(layout, self.canvas, settings, traits)
        self.steps_taken = 0
        self.forward_passes = 0
        self.complete = False
        self.scripted: Writes | None = None  # what the next step must write on the canvas
        self.scripted_end: bool | None = None  # whether it ends its block, where the writes do not tell
        self.watched: tuple[int, int] | None = None  # a position, and how many candidates to list for it
        self.listed = 0  # how many alternatives to list for each position
        self.alternatives: list[list[tuple[int, float]]] = []  # of the last step, by row
        self._candidates: list[tuple[int, float]] = []
        self._last_logits: tuple[Tensor, Tensor] | None = None  # with the tokens that are barred
        self._guide = guide
        self._guided_step: GuidedStep | None = None
        self._enter_block(0)

    @property
    def positions(self) -> list[int]:
        """Where the next step asks the model."""
        return self._guided.positions if self._guided else self.writable

    @property
    def writable(self) -> list[int]:
        """What the next step may write."""
        block, canvas = self.block, self.canvas
        if block.stage == "open":
            return [block.span.start]
        if block.stage == "verify":
            return positions_to_verify(canvas, block.span)
        masks = self._grid.open_masks(canvas, block)
        return sorted(masks + canvas.drafts_in(block.span)) if self._revises else masks

    @property
    def _guided(self) -> GuidedStep | None:
        if self._guide and not self._guided_step:
            self._guided_step = GuidedStep(self._guide, self.canvas, self.block, self.writable)
        return self._guided_step

    def queries(self, upload: Upload) -> list[Query]:
        forced = self._guided.forced if self._guided else {}
        return self.sight.queries(self.block, self.positions, upload, forced)

    def trial(self, query: Query) -> Query:
        """A query that tries lengths for the holes, as this model must be asked it."""
        return query

    def proposer(self, upload: Upload) -> Callable[[list[Tensor]], Tensor]:
        """From the logits of this step's queries to its proposals. What that needs joins the upload."""
        settings, positions = self._settings_of_step(), self.positions
        penalises = (
            settings.frequency_penalty or settings.presence_penalty or settings.repetition_penalty != 1
        )
        uses = self._recent_uses() if penalises else {}
        processors = processors_for(TextSoFar(settings, uses, self.ids.stops, self.layout.prompt), upload)
        barred, draws = upload.integers(self.ids.barred), upload.floats(self._draws(positions, stream=0))
        starts = self.layout.word_starts
        start_rows = [row for row, p in enumerate(positions) if starts and p in starts.positions]
        rows = upload.integers(start_rows)
        second_draws = upload.floats(self._draws(positions, stream=2)[start_rows] if start_rows else [])

        def propose_row(row: int, logits: Tensor) -> Tensor:
            draw = torch.from_numpy(self._draws([positions[row]], stream=2)).to(logits.device)
            return propose(logits, barred(logits.device), draw, settings, self.traits)

        if self._guided:
            processors.append(self._guided.restriction(upload, propose_row))

        def from_logits(predictions: list[Tensor]) -> Tensor:
            logits, device = predictions[0], predictions[0].device
            if settings.cfg_scale > 0:
                logits = predictions[1] + (settings.cfg_scale + 1) * (logits - predictions[1])
            for process in processors:
                process(logits)
            proposals = propose(logits, barred(device), draws(device), settings, self.traits)
            barred_at_starts = barred(device)
            if starts and start_rows:
                at, barred_at_starts = rows(device), torch.cat([barred(device), starts.joining(device)])
                second = propose(logits[at], barred_at_starts, second_draws(device), settings, self.traits)
                proposals[:, at] = starts.mended(proposals[:, at], second)
            if self.listed:
                self.alternatives = alternatives(logits, barred(device), self.listed, settings, self.traits)
            self._candidates, self._last_logits = [], (logits, barred(device))
            if self.watched and self.watched[0] in positions:
                row = positions.index(self.watched[0])
                unlisted = barred_at_starts if row in start_rows else barred(device)
                self._candidates = likeliest(logits[row], unlisted, self.watched[1])
            return proposals

        return from_logits

    @torch.inference_mode()
    def take_candidates(self, rows: Sequence[int], count: int) -> list[list[tuple[int, float]]]:
        """Of the last step. Only the rows that were committed are ranked, which costs next to nothing."""
        last, self._last_logits = self._last_logits, None
        if not (last and rows):
            return []
        logits, barred = last
        shares = logits[list(rows)].softmax(-1).index_fill_(1, barred, 0)
        return [[pair for pair in row if pair[1] > 0] for row in ranked(shares, count)]

    def commit(self, proposals: Proposals) -> Outcome:
        block, positions, canvas = self.block, self.positions, self.canvas
        drafted = self.drafts and block.stage == "denoise" and not block.writes_first_token
        decision, guided = self._decide(_by_position(positions, proposals), proposals), self._guided
        if guided:
            guided.reconcile(decision, proposals)
        tokens, forced = _by_position(positions, proposals), guided.forced if guided else {}
        writes: dict[int, int | None] = {
            p: tokens[p] for p in decision.chosen if tokens[p] != canvas.tokens[p]
        }
        writes |= {**dict.fromkeys(decision.remasked), **forced}
        if self.scripted is not None:
            writes = {p: token for p, token in writes.items() if p >= canvas.length} | dict(self.scripted)
            self.scripted = None
        self.sight.note_pass(block, positions, writes)
        self.advance(writes)
        finished = self.complete or self.block is not block
        return Outcome(
            block.index,
            block.span,
            positions,
            proposals,
            decision,
            drafted,
            finished,
            self._candidates,
            forced,
        )

    def advance(self, writes: Writes) -> None:
        """Take the step that makes these writes."""
        block, canvas = self.block, self.canvas
        began_full = not canvas.masks_in(block.span)
        canvas.write(writes)
        self._guided_step = None
        if block.writes_first_token:
            canvas.settle(writes)
        self.steps_taken += 1
        self.forward_passes += self.sight.passes_a_step
        block.steps_taken += 1
        block.edit_passes += began_full

        if block.stage == "verify":
            canvas.write(dict.fromkeys(canvas.drafts_in(range(canvas.length, block.span.stop))))
            canvas.settle([*canvas.drafts_in(block.span), *writes])
        elif self._goes_on_denoising(found_nothing_to_edit=began_full and not writes):
            block.stage = "denoise"
            return
        elif self.settings.speculate and positions_to_verify(canvas, block.span):
            block.stage = "verify"
            return
        self._enter_block(block.index + 1)

    def steer(self, writes: Writes) -> None:
        """Take a step by hand, and go on from the first block that has masks. What stands is now final."""
        self.canvas.steer(writes)
        self._guided_step = None
        self.steps_taken += 1
        self.sight.forget()
        self._enter_block(0)

    def reseed(self, seed: int) -> None:
        self.settings = self.settings.model_copy(update={"seed": seed})

    def release(self) -> None:
        self.sight.forget()
        self.block.history.clear()
        self._guided_step = self._last_logits = None

    def _settings_of_step(self) -> TextSettings:
        if self.block.stage == "open" and self.traits.opener == "greedy":
            return self.settings.model_copy(update={"temperature": 0.0})
        return self.settings

    def _enter_block(self, index: int) -> None:
        block = self._grid.next_block(self.canvas, index)
        self.block, self.complete = block or self.block, block is None

    def _goes_on_denoising(self, found_nothing_to_edit: bool) -> bool:
        block = self.block
        if not self._edits:
            return not self.canvas.is_filled(block.span)
        edited_enough = found_nothing_to_edit or block.edit_passes >= self.settings.edit_steps
        return bool(self.canvas.masks_in(block.span)) or not edited_enough

    def _decide(self, tokens: dict[int, int], proposals: Proposals) -> Decision:
        block = self.block
        if block.writes_first_token:
            return Decision({block.span.start: "opener" if block.stage == "open" else "quota"})
        if block.stage == "verify":
            return verify(self.canvas, block.span, tokens, self.ids.stops)
        step = self._step(tokens, proposals)
        decision = choose(step, self.rule, block.is_at_limit)
        if self.rule:
            block.history.append(replace(step, history=()))
        return decision

    def _step(self, tokens: dict[int, int], proposals: Proposals) -> Step:
        def by_position(values: Floats) -> dict[int, np.float32]:
            return dict(zip(tokens, values, strict=True))

        canvas, draws = self.canvas, self._draws(list(tokens), stream=1)
        masks = [position for position in tokens if canvas.noise[position]]
        return Step(
            index=self.steps_taken,
            masks=masks,
            revisable={
                position: canvas.tokens[position] for position in tokens if not canvas.noise[position]
            },
            quota=min(self.block.quota, len(masks)),
            proposal=tokens,
            confidence=by_position(proposals.confidence),
            margin=by_position(proposals.margin),
            entropy=by_position(proposals.entropy),
            random=StepRandom(f"{self.settings.seed} {self.steps_taken}", by_position(draws)),
            settings=self.settings,
            strict_threshold=self.traits.strict_threshold,
            history=tuple(self.block.history),
            options=self.settings.rule_options,
        )

    def _recent_uses(self) -> Mapping[int, int]:
        canvas, span = self.canvas, self.block.span
        if self.block.stage == "verify":  # a draft is not held against itself
            return canvas.uses - Counter(canvas.tokens[position] for position in canvas.drafts_in(span))
        if self.traits.penalty_memory is None:
            return canvas.uses
        memory, cap = self.traits.penalty_memory
        recent = range(max(span.start - memory, 0), span.stop)
        known = self.layout.prompt[-memory:] + [canvas.tokens[p] for p in recent if not canvas.noise[p]]
        return {token: min(uses, cap) for token, uses in Counter(known[-memory:]).items()}

    def _draws(self, positions: list[int], stream: int) -> Floats:
        """A uniform number for each position. It depends on seed, step and position, and on nothing else."""
        generator = np.random.default_rng([self.steps_taken, stream, self.settings.seed])
        draws = generator.random(len(self.block.span) + 1, dtype=np.float32)  # verifying reaches one further
        return draws[[position - self.block.span.start for position in positions]]


def _by_position(positions: list[int], proposals: Proposals) -> dict[int, int]:
    return dict(zip(positions, proposals.token.astype(int).tolist(), strict=True))


@torch.inference_mode()
def denoise(denoiser: Denoiser, samplers: Sequence[Sampler]) -> list[Outcome | PlaygroundError]:
    """Advance every canvas by one step, with one call to the model and one copy each way.

    A canvas whose own step fails gives its error, and the others advance all the same.
    """
    upload = Upload()
    queries = [sampler.queries(upload) for sampler in samplers]
    proposers = [sampler.proposer(upload) for sampler in samplers]
    predictions = iter(denoiser.predict([query for own in queries for query in own]))
    proposed = [
        proposer([next(predictions) for _ in own]) for proposer, own in zip(proposers, queries, strict=True)
    ]
    parts = torch.cat(proposed, dim=1).cpu().split([own.shape[1] for own in proposed], dim=1)
    return [_committed(sampler, part.numpy()) for sampler, part in zip(samplers, parts, strict=True)]


def _committed(sampler: Sampler, proposals: Floats) -> Outcome | PlaygroundError:
    if np.isnan(proposals).any():
        return PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")
    try:
        return sampler.commit(Proposals(*proposals))
    except PlaygroundError as error:
        return error
