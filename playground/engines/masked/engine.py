"""The engine for masked diffusion: any family's sampler over any denoiser."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any

import torch

from playground.engines.base import ModelInfo, Pins, Request
from playground.engines.masked.families import Family
from playground.engines.masked.replay import ForkedRun, InspectionRun
from playground.engines.masked.run import MaskedRun
from playground.engines.text.answer import Answer
from playground.engines.text.engine import TextEngine, nothing_to_generate_from
from playground.engines.text.prompts import encode_prompt, parse_canvas
from playground.engines.text.steering import read_edits
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import OutOfMemoryError, PlaygroundError
from playground.frames import Cell, Frame, Trace
from playground.sampling.denoiser import Denoiser
from playground.sampling.loop import Layout, Sampler, denoise
from playground.sampling.traits import SpecialIds
from playground.settings.description import draw_seed, validate, whole_number
from playground.settings.text import TextSettings
from playground.traces.inspection import Inspection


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
        self.info = info
        self._family, self._denoiser, self._vocabulary = family, denoiser, vocabulary
        self._ids, self._vocabulary_size = ids, vocabulary_size
        traits = family.traits
        unusable = {
            "eos_penalty": not ids.stops,
            "cache": traits.block_causal or not denoiser.can_cache,
            "lookahead": traits.block_causal,
            "edit_threshold": not traits.can_edit,
            "edit_steps": not traits.can_edit,
        }
        self.controls = frozenset(name for name in TextSettings.model_fields if not unusable.get(name))
        self.opening_preset = "fast" if family.opens_on_fast else "exact"

    def neutral(self, name: str) -> Any:
        return "prefix" if name == "cache" and self._family.traits.block_causal else super().neutral(name)

    def given(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        if self._family.traits.block_causal and settings.get("cache") in ("none", "dual"):
            settings = {**settings, "cache": "prefix"}  # its cache is exact, so all three give one result
        return super().given(settings)

    def resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        given = self.given(settings)
        values = {"cache": self.neutral("cache"), **self._family.defaults}
        if given.get("preset") == "fast":
            values |= {name: value for name, value in self._family.fast.items() if name in self.controls}
        if "canvas" in given:
            values |= {**self._family.canvas_defaults, "lookahead": "off"}
        values |= given
        length = values.setdefault("length", TextSettings().length)
        block_length = values.setdefault("block_length", length)
        values.setdefault("steps", ceil(length / block_length) * min(block_length, length))
        values.setdefault("seed", draw_seed())
        return validate(TextSettings, values).model_dump()

    def start(self, request: Request) -> MaskedRun:
        given = self.given(request.settings)
        prompt = encode_prompt(request.prompt, self._vocabulary, self._vocabulary_size, request.raw)
        if prompt.are_ids:
            given.setdefault("lookahead", "off")
        cells = self._canvas_cells(given)
        if not cells and not prompt.tokens:
            raise nothing_to_generate_from()
        settings = TextSettings(**self.resolve(given | ({"length": len(cells)} if cells else {})))
        cells = cells or [Cell(self._ids.mask, "noise")] * settings.length
        holes = [cell.token_id if cell.state == "given" else None for cell in cells]
        layout = Layout(prompt.tokens, holes, prompt.opening, prompt.closing)
        prompt_tokens = len(prompt.opening) + len(prompt.tokens) + len(prompt.closing)
        sampler = Sampler(layout, settings, self._family.traits, self._ids)
        self.check_context(prompt_tokens, settings.length, sampler.positions_beyond)

        def transcribe(cells: Sequence[Cell]) -> Transcript:
            answer = Answer(settings.stop, self._family.stop_strings, prompt.text)
            return Transcript(cells, self._vocabulary, self._ids.stops, answer, prompt.drops_leading_space)

        trace = Trace(self.info.name, prompt.source, settings.model_dump(), prompt_tokens, ())
        return MaskedRun(trace, sampler, cells, transcribe)

    def start_fork(
        self, trace: Trace, step: int, pin: Pins | None, remask: Iterable[int] | None
    ) -> MaskedRun:
        fresh = self.start(Request(trace.prompt, trace.settings))
        step = whole_number(step, "step", 0, len(trace.frames) - 1)
        edits = read_edits(pin, remask, trace.settings.length, self._vocabulary, self._vocabulary_size)
        if self._ids.mask in edits.pins.values():
            raise PlaygroundError("The mask cannot be pinned. Use remask.", "pin")
        return ForkedRun(fresh, trace, step, edits, self._vocabulary_size)

    def start_inspection(self, trace: Trace, inspection: Inspection) -> MaskedRun:
        fresh = self.start(Request(trace.prompt, trace.settings))
        return InspectionRun(fresh, trace, inspection, self._vocabulary.spell, self._vocabulary_size)

    def step(self, runs: Sequence[MaskedRun]) -> list[Frame]:
        for run in runs:
            run.start_clock()
        try:
            outcomes = denoise(self._denoiser, [run.sampler for run in runs])
        except torch.OutOfMemoryError:
            # Nothing has been committed, so the step can be taken again with fewer runs.
            raise OutOfMemoryError(
                "The device ran out of memory. Use a shorter prompt or length, or quantization."
            ) from None
        return [run.record(outcome) for run, outcome in zip(runs, outcomes, strict=True)]

    def release(self, run: MaskedRun) -> None:
        run.sampler.release()
        super().release(run)

    def close(self) -> None:
        self._denoiser.close()

    def _canvas_cells(self, given: Mapping[str, Any]) -> list[Cell]:
        if "canvas" not in given:
            return []
        parsed = parse_canvas(given["canvas"], self._vocabulary)
        if given.get("length", len(parsed)) != len(parsed):
            message = (
                f"The canvas sets length, here to {len(parsed)}; got {given['length']}. Leave length out."
            )
            raise PlaygroundError(message, "length")
        noise = Cell(self._ids.mask, "noise")
        return [Cell(token[0], "given", token[1], rule="given") if token else noise for token in parsed]
