"""The engine for masked diffusion: any family's sampler over any denoiser."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from math import ceil
from random import Random
from typing import Any

import torch

from playground.engines.base import ForkRequest, InspectionRequest, ModelInfo, Request
from playground.engines.masked.families import Family
from playground.engines.masked.hole_lengths import probe
from playground.engines.masked.likelihood import maskings, recovered
from playground.engines.masked.replay import ForkedRun, InspectionRun
from playground.engines.masked.run import MaskedRun
from playground.engines.text.constraints import Guides
from playground.engines.text.engine import TextEngine
from playground.engines.text.resolver import TextResolver
from playground.engines.text.run import Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import OutOfMemoryError, PlaygroundError, SomeRunsFailedError
from playground.frames import Cell, Frame
from playground.sampling.blocks import Grid, block_spans
from playground.sampling.canvas import Layout
from playground.sampling.denoiser import Denoiser
from playground.sampling.loop import Sampler, denoise
from playground.sampling.traits import SamplerTraits, SpecialIds
from playground.sampling.word_starts import WordStarts
from playground.settings.text import TextSettings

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
        return MaskedRun(self._set_up(request), self._sampler)

    def start_fork(self, request: ForkRequest) -> MaskedRun:
        return ForkedRun(self._read_fork(request), self._sampler)

    def start_inspection(self, request: InspectionRequest) -> MaskedRun:
        setup = self._set_up_again(request.trace, request.caps)
        return InspectionRun(setup, self._sampler, request, self._vocabulary.spell)

    def step(self, runs: Sequence[MaskedRun]) -> list[Frame]:
        for run in runs:
            run.start_clock()
        try:
            unused = {run: probe(self._denoiser, run.sampler, run.undecided) for run in runs if run.undecided}
            others = [run for run in runs if run not in unused]
            stepped = denoise(self._denoiser, [run.sampler for run in others]) if others else []
        except torch.OutOfMemoryError:
            # Nothing has been committed, so the step can be taken again with fewer runs.
            raise OutOfMemoryError(
                "The device ran out of memory. Use a shorter prompt or length, or quantization."
            ) from None
        results: dict[MaskedRun, Frame | PlaygroundError] = {
            run: run.record_lengths(cells, self._filler) for run, cells in unused.items()
        }
        for run, outcome in zip(others, stepped, strict=True):
            results[run] = outcome if isinstance(outcome, PlaygroundError) else run.record(outcome)
        ordered = [results[run] for run in runs]
        errors = [result if isinstance(result, PlaygroundError) else None for result in ordered]
        if any(errors):
            raise SomeRunsFailedError(errors) if runs[1:] else next(filter(None, errors))
        return [result for result in ordered if isinstance(result, Frame)]

    def release(self, run: MaskedRun) -> None:
        run.sampler.release()
        super().release(run)

    def close(self) -> None:
        self._denoiser.close()

    def scoring_settings(self, length: int) -> dict[str, Any]:
        if self._family.traits.block_causal:
            return {"length": length, "sub_block_length": "off"}
        return {"length": length, "block_length": length, "lookahead": "off"}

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
        layout = Layout(prompt.tokens, holes, prompt.opening, prompt.closing, starts)
        sampler = Sampler(layout, setup.settings, traits or self._family.traits, self._ids, setup.guide)
        self._check_context(setup, sampler.sight.positions_beyond)
        return sampler


def _joining_tokens(vocabulary: Vocabulary, vocabulary_size: int, device: torch.device) -> torch.Tensor:
    return torch.tensor([token for token in vocabulary.joining if token < vocabulary_size], device=device)
