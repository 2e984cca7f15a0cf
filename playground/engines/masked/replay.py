"""Takes a canvas through a trace's steps again, to branch off from one or to look into them.

A step is skipped through without the model unless it leaves something that no frame holds: a cache, a named
rule's history, the scores of a hole's lengths, self-conditioning, or tokens beyond the canvas's end. Either
way it writes what the trace says, so another machine cannot drift.
"""

from collections import deque
from collections.abc import Callable, Iterable

from playground.engines.base import InspectionRequest
from playground.engines.masked.run import MakeSampler, MaskedRun
from playground.engines.text.run import Setup
from playground.engines.text.steering import (
    Fork,
    foreign_trace,
    unfinished_deltas,
)
from playground.frames import Delta, Frame, edit_between
from playground.sampling.canvas import Writes
from playground.sampling.loop import Outcome
from playground.traces.inspection import Candidate, Look


class _Replay(MaskedRun):
    def __init__(self, setup: Setup, make_sampler: MakeSampler, script: Iterable[Delta]) -> None:
        super().__init__(setup, make_sampler)
        self._script = deque(script)
        self._skip_ahead()

    def record(self, outcome: Outcome) -> Frame:
        if not self._script:
            return super().record(outcome)
        return self._repeat_step()

    def record_trials(self, scores: list[list[float]], filler: int) -> Frame:
        if not self._script:
            return super().record_trials(scores, filler)
        self._note_trials(scores)
        return self._repeat_step()

    def _repeat_step(self) -> Frame:
        self.trace.append(self._script.popleft())
        self._skip_ahead()
        return self.trace.frames[-1]

    def _needs_model(self) -> bool:
        return self.sampler.block.span.stop > self.sampler.settings.length

    def _arrive(self) -> None:
        """The script has run out."""

    def _skip_ahead(self) -> None:
        while self._script:
            delta = self._script[0]
            if delta.seed is not None:
                self.reseed(delta.seed)
            if delta.steered:
                edit = edit_between(self.trace.frames[-1], delta)
                self._steer_sampler(dict.fromkeys(edit["remask"]) | edit["pin"], self._unused_after(delta))
                self.sampler.forward_passes = delta.forward_passes
            elif self.trials:
                if len(self._script) < self.trials.steps_left and not any(d.cells for d in self._script):
                    return  # the script ends before the lengths are chosen, so their scores are needed
                self._skip_trials(delta)
            else:
                self.sampler.scripted_end = any(cell.state == "final" for _, cell in delta.cells)
                if self._needs_model():
                    self.sampler.scripted = self._written_by(delta)
                    return
                self.sampler.advance(self._written_by(delta))
            self.trace.append(self._script.popleft())
        self._arrive()

    def _skip_trials(self, delta: Delta) -> None:
        """Only the last of these steps changes cells, and only if a hole leaves some unused."""
        unused, trials = self._unused_after(delta), self._note_trials([])
        if delta.cells and not unused:
            raise foreign_trace(self.trace.model)
        following = self._script[1] if len(self._script) > 1 else None
        then_fills = (
            following and following.cells and not (following.steered or self._unused_after(following))
        )
        if unused or then_fills or not trials.steps_left:
            self._decide_lengths(unused)

    def _unused_after(self, delta: Delta) -> frozenset[int]:
        kept = self._unused - {place for place, _ in delta.cells}
        unused = kept | {place for place, cell in delta.cells if cell.rule == "unused"}
        if not unused < {place for place, cell in enumerate(self._setup.cells) if cell.state == "noise"}:
            raise foreign_trace(self.trace.model)
        return unused

    def _written_by(self, delta: Delta) -> Writes:
        sampler, canvas = self.sampler, self.sampler.canvas
        cells = {
            self._positions[place]: None if cell.state == "noise" else cell.token_id
            for place, cell in delta.cells
            if place not in self._unused
        }
        written = {
            p: token for p, token in cells.items() if token != (None if canvas.noise[p] else canvas.tokens[p])
        }
        if sampler.complete or not written.keys() <= set(sampler.writable):
            raise foreign_trace(self.trace.model)
        return written


class ForkedRun(_Replay):
    def __init__(self, fork: Fork, make_sampler: MakeSampler) -> None:
        self._fork = fork
        super().__init__(fork.setup, make_sampler, fork.script())

    def _needs_model(self) -> bool:
        block, fork = self.sampler.block, self._fork
        fills_cache = block.cached and block.steps_taken == 0 and not self.sampler.traits.block_causal
        leaves_more = fills_cache or self.sampler.rule is not None or self.sampler.traits.renoises
        return super()._needs_model() or (leaves_more and not fork.edits and block.index == fork.frame.block)

    def _arrive(self) -> None:
        self._fork.arrive(self, self._steer)

    def _steer(self) -> Delta:
        writes = {**dict.fromkeys(self._fork.edits.remask), **self._fork.edits.pins}
        self._steer_sampler(writes, self._unused.difference(writes))
        return self._delta_of(self.sampler.block.index, self.sampler.block.span)


class InspectionRun(_Replay):
    """Recomputes the steps in which the model looked at one position."""

    def __init__(
        self, setup: Setup, make_sampler: MakeSampler, request: InspectionRequest, spell: Callable[[int], str]
    ) -> None:
        self._inspection = inspection = request.inspection
        self._spell_candidate = spell
        open_ended = inspection.committed_at is None or make_sampler(setup).drafts
        last_step = len(request.trace.frames) - 1 if open_ended else inspection.committed_at or 0
        super().__init__(setup, make_sampler, unfinished_deltas(request.trace, last_step))

    def record(self, outcome: Outcome) -> Frame:
        if outcome.candidates:
            self._inspection.looks.append(Look(self._script[0].step, self._spelt(outcome.candidates)))
        return super().record(outcome)

    def _spelt(self, candidates: Iterable[tuple[int, float]]) -> list[Candidate]:
        return [Candidate(token, self._spell_candidate(token), share) for token, share in candidates]

    def _needs_model(self) -> bool:
        position = self._positions.get(self._inspection.position)
        self.sampler.watched = None if position is None else (position, self._inspection.top)
        needed = self.sampler.block.span if self.sampler.traits.renoises else self.sampler.positions
        return super()._needs_model() or position in needed

    def _arrive(self) -> None:
        self.trace.finish_reason = "stop"
