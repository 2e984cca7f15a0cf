"""The engine for masked diffusion: any family's sampler over any denoiser."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import ceil
from random import Random
from typing import Any, cast

import torch

from playground.engines.base import (
    DecisionRequest,
    ForkRequest,
    InspectionRequest,
    ModelInfo,
    Request,
    StudyRequest,
)
from playground.engines.masked.decisions import DecisionRun, blanks_of, with_instruction
from playground.engines.masked.families import Family
from playground.engines.masked.likelihood import maskings, recovered
from playground.engines.masked.replay import ForkedRun, InspectionRun
from playground.engines.masked.resuming import Resumable, Resuming
from playground.engines.masked.revising.questions import Reader
from playground.engines.masked.revising.revision import RevisionRun
from playground.engines.masked.revising.studies import StudyRun
from playground.engines.masked.run import MaskedRun
from playground.engines.text.constraints import Guides
from playground.engines.text.engine import TextEngine, nothing_to_generate_from
from playground.engines.text.messages import checked_messages
from playground.engines.text.prompts import EncodedPrompt, ParsedCanvas
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError, SomeRunsFailedError, needs_both_sides
from playground.frames import Cell, Frame
from playground.sampling.blocks import Grid, block_spans
from playground.sampling.canvas import Layout
from playground.sampling.denoiser import Denoiser
from playground.sampling.loop import Outcome, Sampler, denoise
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.sampling.word_starts import WordStarts
from playground.settings.text import REVISING, TextSettings
from playground.traces.trace import Trace

_SCORED_ROWS = 1024  # in one pass, since each has logits for the whole vocabulary


class MaskedEngine(TextEngine[MaskedRun]):
    max_batch = 16
    can_replay = True

    def __init__(
        self,
        info: ModelInfo,
        family: Family,
        denoiser: Denoiser,
        vocabulary: Vocabulary,
        ids: SpecialIds,
        vocabulary_size: int,
    ) -> None:
        super().__init__(info, vocabulary, vocabulary_size, ids.stops)
        self._family, self._denoiser, self._ids = family, denoiser, ids
        self._guides = Guides(vocabulary, vocabulary_size, ids.stops, ids.barred)
        self._joining = cache(partial(_joining_tokens, vocabulary, vocabulary_size))
        self._noise, self._stop_strings = Cell(ids.mask, "noise"), family.stop_strings
        silent = (token for token in (*ids.stops, *sorted(vocabulary.markers)) if token in vocabulary.markers)
        self._filler = next((token for token in silent if token != ids.mask), ids.mask)  # for unused cells
        traits = family.traits
        unusable = {
            "eos_penalty": not ids.stops,
            "cache": traits.block_causal or not denoiser.can_cache,
            "lookahead": traits.block_causal,
            "edit_threshold": not traits.can_edit,
            "edit_steps": not traits.can_edit,
            "sub_block_length": "sub_block_length" not in family.defaults,
            "speculate": not traits.causal_prefix,
            **dict.fromkeys(REVISING, traits.block_causal),
        }
        resolver = TextResolver(
            controls=frozenset(name for name in TextSettings.model_fields if not unusable.get(name)),
            defaults={"cache": "prefix" if traits.block_causal else "none", **family.defaults},
            fast=family.fast,
            canvas_defaults=family.canvas_defaults,
            steps_for_whole_blocks=family.steps_for_whole_blocks,
            always_caches=traits.block_causal,
            opening_preset="fast" if family.opens_on_fast else "exact",
        )
        self.resolver = self._with_thinking(resolver)

    def start(self, request: Request) -> MaskedRun:
        setup = self._set_up(request)
        if setup.settings.revise is None:
            return MaskedRun(setup, self._sampler)

        def with_holes(cells: Sequence[Cell], loose_text: Mapping[int, str]) -> Setup:
            transcribe = self._transcriber(
                setup.settings, setup.prompt, ParsedCanvas(loose_text=loose_text), None
            )
            return replace(setup, cells=cells, loose_text=loose_text, transcribe=transcribe)

        return RevisionRun(setup, self._sampler, self._reader(), with_holes, self._noise)

    def start_study(self, request: StudyRequest) -> Any:
        if "revise" not in self.controls:
            raise needs_both_sides(self.info.name)

        def encode(prompt: str, answer: str) -> tuple[EncodedPrompt, list[int]]:
            encoded = self._encode(Request(prompt, raw=request.raw))
            return encoded, self.continuation_ids(prompt, answer, request.raw)

        return StudyRun(self.info.name, request, self._reader(), encode)

    def _reader(self) -> Reader:
        shifted = self._family.traits.shifted
        opening = self._vocabulary.opening or (self.document_start,) * shifted
        return Reader(self._vocabulary, self._ids.mask, self.info.context, opening, shifted)

    def start_fork(self, request: ForkRequest) -> MaskedRun:
        fork = self._read_fork(request)
        if 0 in fork.edits.remask and self._cannot_predict_first(fork.setup.prompt):
            cause = f"{self.info.name} predicts a token from the one before it, and position 0 has none"
            raise PlaygroundError(f"{cause}. Start a new run with a hole there.", "remask")
        return ForkedRun(fork, self._sampler)

    def start_inspection(self, request: InspectionRequest) -> MaskedRun:
        setup = self._set_up_again(request.trace, request.caps)
        return InspectionRun(setup, self._sampler, request, self._vocabulary.spell)

    def start_decisions(self, request: DecisionRequest) -> MaskedRun:
        """A block-causal model sees no mask before its block, so there each question has its own canvas."""
        if not (messages := checked_messages(list(request.prompt))):
            raise nothing_to_generate_from(fills_holes=False)
        chats, alone = self._vocabulary.chats, self._family.traits.block_causal
        prompt = self._encode(Request(with_instruction(messages) if chats else messages, {"thinking": False}))
        blanks = blanks_of(request.questions, self._vocabulary, self._noise, "" if chats else "\n\n")
        caps = replace(request.caps, defaults={})

        def set_up(length: int) -> Setup:
            settings = self.resolver.resolve(self.info.name, self.scoring_settings(length), caps)
            tokens = len(prompt.opening) + len(prompt.tokens) + len(prompt.closing)
            trace = Trace(self.info.name, prompt.as_given, settings.model_dump(), tokens, ())
            return Setup(
                trace, settings, prompt, (), self._transcriber(settings, prompt, ParsedCanvas(), None)
            )

        make_sampler = partial(self._sampler, traits=replace(self._family.traits, opener=None))
        try:
            return DecisionRun([[blank] for blank in blanks] if alone else [blanks], set_up, make_sampler)
        except PlaygroundError as error:
            message = f"The questions take up the answer's length, and do not fit. {error}"
            raise PlaygroundError(message, "questions") from None

    def step(self, runs: Sequence[MaskedRun]) -> list[Frame]:
        for run in runs:
            run.start_clock()
        scores, weights, outcomes = self._with_room(partial(self._compute, runs))
        results: dict[MaskedRun, Frame | PlaygroundError] = {
            run: run.record_trials(own, self._filler) for run, own in scores.items()
        }
        for deciding, own in weights.items():
            results[deciding] = deciding.record_weights(own)
        for run, outcome in outcomes.items():
            results[run] = outcome if isinstance(outcome, PlaygroundError) else run.record(outcome)
        ordered = [results[run] for run in runs]
        errors = [result if isinstance(result, PlaygroundError) else None for result in ordered]
        if any(errors):
            raise SomeRunsFailedError(errors) if runs[1:] else next(filter(None, errors))
        return [result for result in ordered if isinstance(result, Frame)]

    def _compute(
        self, runs: Sequence[MaskedRun]
    ) -> tuple[dict[MaskedRun, Any], dict[DecisionRun, Any], dict[MaskedRun, Outcome | PlaygroundError]]:
        denoiser = self._denoiser
        scores = {run: run.trials.score_next(denoiser) for run in runs if run.trials}
        weights = {run: run.weigh_next(denoiser) for run in runs if isinstance(run, DecisionRun)}
        others = [run for run in runs if run not in scores and run not in weights]
        if self._family.traits.block_causal:
            denoiser = Resuming(cast(Resumable, denoiser), self.prefixes)
        outcomes = denoise(denoiser, [run.sampler for run in others]) if others else []
        return scores, weights, dict(zip(others, outcomes, strict=True))

    def release(self, run: MaskedRun) -> None:
        run.release()
        super().release(run)

    def close(self) -> None:
        self.prefixes.limit(0)
        self._denoiser.close()

    def scoring_settings(self, length: int) -> dict[str, Any]:
        if self._family.traits.block_causal:
            return {"length": length, "sub_block_length": "off"}
        return {"length": length, "block_length": length, "lookahead": "off"}

    def _read_input(self, request: Request) -> tuple[EncodedPrompt, ParsedCanvas]:
        prompt, canvas = super()._read_input(request)
        may_start_with_a_hole = canvas.tokens and (canvas.tokens[0] is None or "revise" in request.settings)
        if may_start_with_a_hole and self._cannot_predict_first(prompt):
            prompt = replace(prompt, opening=(self.document_start,))
        return prompt, canvas

    def _cannot_predict_first(self, prompt: EncodedPrompt) -> bool:
        """A shifted model predicts each position from the one before it."""
        return self._family.traits.shifted and not (prompt.opening or prompt.tokens)

    def _log_likelihood(self, setup: Setup, tokens: list[int], samples: int, seed: int) -> float:
        """Block by block, each after the finished blocks before it."""
        offset = len(setup.prompt.opening) + len(setup.prompt.tokens)
        traits = replace(self._family.traits, opener=None)  # one pass predicts every mask of a block
        spans, random = block_spans(offset, setup.settings, traits), Random(seed)
        holes = [position for position, cell in enumerate(setup.cells) if cell.state == "noise"]
        blocks = [[position for position in holes if position in span] for span in spans]
        draws = [draw for block in blocks for draw in maskings(block, ceil(samples / len(spans)), random)]

        def with_masks(masked: Sequence[int]) -> Sampler:
            cells = [Cell(token, "given") for token in tokens]
            for position in masked:
                cells[position] = self._noise
            return self._sampler(replace(setup, cells=cells), traits)

        total, size = 0.0, min(max(_SCORED_ROWS // len(tokens), 1), self.max_batch)
        for start in range(0, len(draws), size):
            masks, weights = zip(*draws[start : start + size], strict=True)
            sums = recovered(self._denoiser, list(map(with_masks, masks)), tokens)
            total += sum(weight * part for weight, part in zip(weights, sums, strict=True))
        return total

    def _positions_beyond(self, settings: TextSettings, offset: int) -> int:
        lookahead = 0 if settings.lookahead == "off" else settings.lookahead
        return Grid(offset, settings, self._family.traits).overhang + lookahead

    def _sampler(self, setup: Setup, traits: SamplerTraits | None = None) -> Sampler:
        prompt, holes = (
            setup.prompt,
            [cell.token_id if cell.state == "given" else None for cell in setup.cells],
        )
        has_starts = setup.word_starts and self._vocabulary.has_words
        starts = WordStarts(setup.word_starts, self._joining) if has_starts else None
        layout = Layout(prompt.tokens, holes, prompt.opening, prompt.closing, starts, setup.reuse)
        sampler = self._new_sampler(layout, setup, traits or self._family.traits)
        self._check_context(setup, sampler.sight.positions_beyond)
        return sampler

    def _new_sampler(self, layout: Layout, setup: Setup, traits: SamplerTraits) -> Sampler:
        return Sampler(layout, setup.settings, traits, self._ids, setup.guide)


def _joining_tokens(vocabulary: Vocabulary, vocabulary_size: int, device: torch.device) -> torch.Tensor:
    return torch.tensor([token for token in vocabulary.joining if token < vocabulary_size], device=device)
