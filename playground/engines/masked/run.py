"""A canvas being denoised, and the frames that tell of it."""

from collections.abc import Sequence

from playground.engines.base import Run
from playground.engines.text.transcript import Transcribe
from playground.frames import Cell, Delta, FinishReason, Frame, Trace
from playground.sampling.loop import Outcome, Sampler


class MaskedRun(Run):
    def __init__(self, trace: Trace, sampler: Sampler, cells: Sequence[Cell], transcribe: Transcribe) -> None:
        super().__init__(trace)
        self.sampler = sampler
        self.transcribe = transcribe
        self.transcript = transcribe(cells)
        self.trace.append(self.delta(sampler.block.index, sampler.block.span, elapsed=0.0))

    def record(self, outcome: Outcome) -> Frame:
        tokens, confidences, guesses, guess_confidences = (row.tolist() for row in outcome.proposals[:4])
        transcript, length, drafts = self.transcript, self.sampler.settings.length, self.sampler.edits
        for index, position in enumerate(outcome.positions):
            if position >= length:
                break
            if position in outcome.chosen:
                transcript.commit(
                    position, int(tokens[index]), confidences[index], outcome.chosen[position], drafts
                )
            elif self.sampler.noise[position]:
                transcript.guess(position, int(guesses[index]), guess_confidences[index])
        if outcome.block_finished:
            transcript.settle(self._on_canvas(outcome.span))
        return self.trace.append(self.delta(outcome.block, outcome.span, self.elapsed()))

    def delta(self, block: int, span: range, elapsed: float) -> Delta:
        """All that has changed since the last one."""
        cells, text, reasoning = self.transcript.take_changes()
        span = self._on_canvas(span)
        return Delta(
            step=self.sampler.steps_taken,
            block=block,
            elapsed=elapsed,
            cells=cells,
            text=text,
            reasoning=reasoning,
            span=(span.start, span.stop),
            end=self.transcript.end,
            forward_passes=self.sampler.forward_passes,
            completion_tokens=self.transcript.completion_tokens,
            finish_reason=self._finish_reason(),
        )

    def _on_canvas(self, span: range) -> range:
        return range(max(span.start, 0), min(span.stop, self.sampler.settings.length))

    def _finish_reason(self) -> FinishReason | None:
        transcript = self.transcript
        if self.sampler.complete:
            return "stop" if transcript.stopped or transcript.ends_in_given_text else "length"
        return "stop" if transcript.stopped and self.sampler.settings.early_stop else None
