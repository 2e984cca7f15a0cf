"""Takes a canvas through a trace's steps again, to branch off from one or to look into them.

A step is skipped through without the model unless it leaves something that no frame holds: a cache, or
tokens beyond the canvas's end. Either way it writes what the trace says, so another machine cannot drift.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from playground.engines.base import Run
from playground.engines.masked.run import MaskedRun
from playground.engines.text.steering import Edits, as_edit, check_belongs, foreign_trace
from playground.frames import Cell, Delta, Frame, Trace
from playground.sampling.loop import Outcome
from playground.traces.inspection import Candidate, Inspection, Look


class _Replay(MaskedRun):
    """Takes over a run that has just been started with the trace's prompt and settings."""

    def __init__(self, fresh: MaskedRun, parent: Trace, last_step: int, vocabulary_size: int) -> None:
        Run.__init__(self, fresh.trace)
        self.sampler, self.transcribe, self.transcript = fresh.sampler, fresh.transcribe, fresh.transcript
        check_belongs(parent, self.trace, vocabulary_size)
        self._script = deque(replace(f.delta, finish_reason=None) for f in parent.frames[1 : last_step + 1])
        self._skip_ahead()

    def record(self, outcome: Outcome) -> Frame:
        if not self._script:
            return super().record(outcome)
        self._publish_next()
        self._skip_ahead()
        return self.trace.frames[-1]

    def _needs_model(self) -> bool:
        return self.sampler.block.span.stop > self.sampler.settings.length

    def _arrive(self) -> None:
        """The script has run out."""

    def _publish_next(self) -> None:
        self.trace.append(self._script.popleft())

    def _skip_ahead(self) -> None:
        sampler = self.sampler
        while self._script:
            delta = self._script[0]
            if delta.steered:
                pins = {p: c.token_id for p, c in delta.cells if c.state == "final" and c.rule == "given"}
                sampler.steer(pins, [position for position, cell in delta.cells if cell.state == "noise"])
            elif self._needs_model():
                sampler.scripted = self._written_by(delta)
                return
            else:
                sampler.advance(self._written_by(delta))
            self._publish_next()
        self._arrive()

    def _written_by(self, delta: Delta) -> dict[int, int]:
        sampler = self.sampler
        cells = ((position, cell) for position, cell in delta.cells if cell.state != "noise")
        written = {
            p: cell.token_id for p, cell in cells if sampler.noise[p] or sampler.tokens[p] != cell.token_id
        }
        if sampler.complete or not written.keys() <= set(sampler.positions):
            raise foreign_trace(self.trace.model)
        return written


class ForkedRun(_Replay):
    """Its trace begins with its parent's frames. Edits take one more frame, which costs no pass."""

    def __init__(
        self, fresh: MaskedRun, parent: Trace, step: int, edits: Edits, vocabulary_size: int
    ) -> None:
        self._edits, self._from = edits, parent.frames[step]
        super().__init__(fresh, parent, step, vocabulary_size)

    def _needs_model(self) -> bool:
        block = self.sampler.block
        fills_cache = block.cached and block.steps_taken == 0 and not self.sampler.traits.block_causal
        return super()._needs_model() or (fills_cache and not self._edits and block.index == self._from.block)

    def _publish_next(self) -> None:
        # A fork without edits from the last frame ends there, as its parent did.
        if len(self._script) == 1 and not self._edits:
            self._script[0] = self._from.delta
        super()._publish_next()

    def _arrive(self) -> None:
        before, edits, sampler = self._from.cells, self._edits, self.sampler
        self.transcript = edits.transcript_after(before, Cell(sampler.ids.mask, "noise"), self.transcribe)
        self.resume_clock(self._from.elapsed)
        if edits:
            sampler.steer(edits.pins, edits.remask)
            self.trace.append(
                as_edit(self.delta(sampler.block.index, sampler.block.span, self._from.elapsed), before)
            )
        else:
            self.transcript.take_changes()  # the parent's frames have told all of it


class InspectionRun(_Replay):
    """Recomputes the steps in which the model looked at one position."""

    def __init__(
        self,
        fresh: MaskedRun,
        parent: Trace,
        inspection: Inspection,
        spell: Callable[[int], str],
        vocabulary_size: int,
    ) -> None:
        self._inspection, self._spell = inspection, spell
        fresh.sampler.watched = (inspection.position, inspection.top)
        open_ended = inspection.committed_at is None or fresh.sampler.edits
        last_step = len(parent.frames) - 1 if open_ended else inspection.committed_at or 0
        super().__init__(fresh, parent, last_step, vocabulary_size)

    def record(self, outcome: Outcome) -> Frame:
        if outcome.candidates:
            self._inspection.looks.append(Look(self._script[0].step, self._spelt(outcome.candidates)))
        return super().record(outcome)

    def _spelt(self, candidates: Iterable[tuple[int, float]]) -> list[Candidate]:
        return [Candidate(token, self._spell(token), probability) for token, probability in candidates]

    def _needs_model(self) -> bool:
        return super()._needs_model() or self._inspection.position in self.sampler.positions

    def _arrive(self) -> None:
        self.trace.finish_reason = "stop"
