"""The engine for masked diffusion: any family's sampler over any denoiser."""

import secrets
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

from playground.engines.answer import Answer
from playground.engines.base import Engine, ModelInfo, Request, Run
from playground.engines.families import Family
from playground.engines.prompts import encode_prompt, parse_canvas
from playground.engines.transcript import Transcript
from playground.engines.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, FinishReason, Frame, Trace
from playground.sampling.denoiser import Denoiser
from playground.sampling.loop import Denoising, Layout, Outcome, denoise
from playground.sampling.sampler import SpecialIds
from playground.settings import TextSettings, validate


class MaskedRun(Run):
    def __init__(self, trace: Trace, canvas: Denoising, transcript: Transcript) -> None:
        super().__init__(trace)
        self.canvas = canvas
        self._transcript = transcript
        self._publish(canvas.block, canvas.span, elapsed=0.0)

    def record(self, outcome: Outcome) -> Frame:
        tokens, confidences, guesses, guess_confidences = (row.tolist() for row in outcome.proposals[:4])
        for index, position in enumerate(outcome.positions):
            if index in outcome.chosen:
                self._transcript.commit(
                    position, int(tokens[index]), confidences[index], outcome.chosen[index]
                )
            else:
                self._transcript.guess(position, int(guesses[index]), guess_confidences[index])
        return self._publish(outcome.block, outcome.span, self.elapsed())

    def _publish(self, block: int, span: range, elapsed: float) -> Frame:
        cells, text, reasoning = self._transcript.take_changes()
        delta = Delta(
            step=self.canvas.steps_taken,
            block=block,
            elapsed=elapsed,
            cells=cells,
            text=text,
            reasoning=reasoning,
            span=(span.start, span.stop),
            end=self._transcript.end,
            forward_passes=self.canvas.forward_passes,
            completion_tokens=self._transcript.completion_tokens,
            finish_reason=self._finish_reason(),
        )
        return self.trace.append(delta)

    def _finish_reason(self) -> FinishReason | None:
        transcript = self._transcript
        if self.canvas.complete:
            return "stop" if transcript.stopped or transcript.ends_in_given_text else "length"
        return "stop" if transcript.stopped and self.canvas.settings.early_stop else None


class MaskedEngine(Engine[MaskedRun]):
    max_batch = 16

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
        unusable = {"eos_penalty": not ids.stops, "cache": not denoiser.can_cache}
        self.controls = frozenset(name for name in TextSettings.model_fields if not unusable.get(name))

    def resolve(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        given = self._given(settings)
        values = dict(self._family.defaults)
        if "canvas" in given:
            values |= {**self._family.canvas_defaults, "lookahead": "off"}
        values |= given
        length = values.setdefault("length", TextSettings().length)
        block_length = values.setdefault("block_length", length)
        values.setdefault("steps", ceil(length / block_length) * min(block_length, length))
        values.setdefault("seed", secrets.randbelow(2**31))
        return validate(TextSettings, values).model_dump()

    def start(self, request: Request) -> MaskedRun:
        given = self._given(request.settings)
        prompt = encode_prompt(request.prompt, self._vocabulary, self._vocabulary_size, request.raw)
        if prompt.are_ids:
            given.setdefault("lookahead", "off")
        cells = self._canvas_cells(given)
        if not cells and not prompt.tokens:
            message = "There is nothing to generate from. Give a prompt, or a canvas with [MASK] holes."
            raise PlaygroundError(message, "prompt")
        settings = TextSettings(**self.resolve(given | ({"length": len(cells)} if cells else {})))
        cells = cells or [Cell(self._ids.mask, "noise")] * settings.length
        holes = [cell.token_id if cell.state == "given" else None for cell in cells]
        layout = Layout(prompt.tokens, holes, prompt.opening, prompt.closing)
        prompt_tokens = len(prompt.opening) + len(prompt.tokens) + len(prompt.closing)
        self._check_context(prompt_tokens, settings)

        answer = Answer(settings.stop, self._family.stop_strings, prompt.text)
        return MaskedRun(
            Trace(self.info.name, prompt.source, settings.model_dump(), prompt_tokens, ()),
            Denoising(layout, settings, self._family.sampler, self._ids),
            Transcript(cells, self._vocabulary, self._ids.stops, answer, prompt.drops_leading_space),
        )

    def step(self, runs: Sequence[MaskedRun]) -> list[Frame]:
        for run in runs:
            run.elapsed()
        outcomes = denoise(self._denoiser, [run.canvas for run in runs])
        return [run.record(outcome) for run, outcome in zip(runs, outcomes, strict=True)]

    def release(self, run: MaskedRun) -> None:
        run.canvas.release()
        super().release(run)

    def close(self) -> None:
        self._denoiser.close()

    def _given(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that the caller set, checked."""
        given = validate(TextSettings, settings).model_dump(exclude_unset=True)
        for name in given.keys() - self.controls:
            if given[name] != (neutral := TextSettings.model_fields[name].default):
                message = f"{self.info.name} cannot honour {name}. Leave it out, or set it to {neutral!r}."
                raise PlaygroundError(message, name)
        return given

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

    def _check_context(self, prompt_tokens: int, settings: TextSettings) -> None:
        lookahead = 0 if settings.lookahead == "off" else settings.lookahead
        room = self.info.context - prompt_tokens - lookahead
        if settings.length > room:
            parts = f"The prompt ({prompt_tokens:,} tokens) and length ({settings.length:,})"
            parts += f" with lookahead ({lookahead:,})" if lookahead else ""
            cure = (
                f"Use a length of at most {room:,}, or a shorter prompt" if room > 0 else "Shorten the prompt"
            )
            message = f"{parts} exceed the model's context of {self.info.context:,} tokens. {cure}."
            raise PlaygroundError(message, "length")
