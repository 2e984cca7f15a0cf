"""A canvas being denoised, and the frames that tell of it."""

from collections.abc import Callable
from dataclasses import replace

from playground.engines.masked.hole_lengths import LengthTrials
from playground.engines.text.run import Setup, TextRun
from playground.engines.text.transcript import Transcript
from playground.frames import Delta, Frame
from playground.sampling.canvas import Writes
from playground.sampling.loop import Outcome, Sampler
from playground.traces.inspection import CANDIDATES

MakeSampler = Callable[[Setup], Sampler]


class MaskedRun(TextRun[Transcript]):
    """A hole such as [MASK*1..8] has cells for its greatest length, and the first steps leave some unused.

    The sampler's canvas lacks those, so the model never sees them. `_places` has the cell of each position.
    """

    def __init__(self, setup: Setup, make_sampler: MakeSampler) -> None:
        super().__init__(setup.trace, setup.settings, setup.transcribe(setup.cells))
        self._setup, self._make_sampler, self.reuse = setup, make_sampler, setup.reuse
        self.sampler = make_sampler(setup)
        self.trials = self._new_trials()  # until the holes' lengths are chosen
        self._leave_out(frozenset())
        self.trace.append(self._delta_of(self.sampler.block.index, self.sampler.block.span))

    def list_alternatives(self, count: int, spell: Callable[[int], str]) -> None:
        super().list_alternatives(count, spell)
        self.sampler.listed = count

    def record(self, outcome: Outcome) -> Frame:
        tokens, confidences, guesses, guess_confidences = (row.tolist() for row in outcome.proposals[:4])
        transcript, canvas, decision = self.transcript, self.sampler.canvas, outcome.decision
        for position in decision.remasked:
            if position < canvas.length:
                transcript.remask(self._places[position], canvas.mask)
        for index, position in enumerate(outcome.positions):
            if position >= canvas.length or position in outcome.forced:
                continue
            place = self._places[position]
            if rule := decision.chosen.get(position):
                transcript.commit(place, int(tokens[index]), confidences[index], rule, outcome.drafted)
                if self.alternatives:
                    self.note_alternatives(place, self.sampler.alternatives[index])
            elif canvas.noise[position]:
                transcript.guess(place, int(guesses[index]), guess_confidences[index])
        self._note_candidates_of(outcome)
        for position, token in outcome.forced.items():
            transcript.commit(self._places[position], token, None, "forced", outcome.drafted)
        if outcome.block_finished:
            transcript.settle(self._cells_of(outcome.span))
        return self.trace.append(self._delta_of(outcome.block, outcome.span))

    def record_trials(self, scores: list[list[float]], filler: int) -> Frame:
        """`filler` is a token without text."""
        if not (trials := self._note_trials(scores)).steps_left:
            self._decide_lengths(trials.unused())
            for place in self._unused:
                self.transcript.commit(place, filler, None, "unused")
        return self.trace.append(self._delta_of(self.sampler.block.index, self.sampler.block.span))

    def reseed(self, seed: int) -> None:
        super().reseed(seed)
        self._setup = replace(self._setup, settings=self.settings)
        self.sampler.reseed(seed)

    def release(self) -> None:
        self.sampler.release()
        self.trials = None

    def _note_candidates_of(self, outcome: Outcome) -> None:
        chosen = outcome.decision.chosen.keys() - outcome.forced.keys() if self.keeps_candidates else ()
        rows = {row: p for row, p in enumerate(outcome.positions) if p in chosen and p < len(self._places)}
        ranked = self.sampler.take_candidates(list(rows), CANDIDATES)
        for position, own in zip(rows.values(), ranked, strict=False):
            self.note_candidates(self._places[position], own)

    def _new_trials(self) -> LengthTrials | None:
        return LengthTrials(self.sampler, self._setup.ranged_holes) if self._setup.ranged_holes else None

    def _note_trials(self, scores: list[list[float]]) -> LengthTrials:
        assert self.trials
        self.trials.note(scores)
        self.sampler.forward_passes += 1
        return self.trials

    def _decide_lengths(self, unused: frozenset[int]) -> None:
        self.trials = None
        self._steer_sampler({}, unused)

    def _steer_sampler(self, writes: Writes, unused: frozenset[int]) -> None:
        """Both count in cells."""
        if unused != self._unused:
            old, canvas = self.sampler, self.sampler.canvas
            standing = zip(self._places, canvas.written(), canvas.given, strict=False)
            writes = {place: token for place, token, given in standing if given is None} | dict(writes)
            self._leave_out(unused)
            self.sampler = self._make_sampler(self._narrowed_setup())
            self.sampler.steps_taken, self.sampler.forward_passes = old.steps_taken, old.forward_passes
            self.sampler.listed = old.listed
        self.sampler.steer({self._positions[p]: token for p, token in writes.items() if p not in unused})
        self.trials = self.trials and self._new_trials()  # pins change what the lengths are worth

    def _leave_out(self, unused: frozenset[int]) -> None:
        self._unused = unused
        self._places = [place for place in range(self.settings.length) if place not in unused]
        self._positions = {place: position for position, place in enumerate(self._places)}

    def _narrowed_setup(self) -> Setup:
        setup = self._setup
        return replace(
            setup,
            settings=setup.settings.model_copy(update={"length": len(self._places)}),
            cells=[setup.cells[place] for place in self._places],
            loose_text={
                self._positions[p]: text for p, text in setup.loose_text.items() if p in self._positions
            },
        )

    def _cells_of(self, span: range) -> range:
        places = self._places[max(span.start, 0) : span.stop]
        return range(places[0], places[-1] + 1)

    def _delta_of(self, block: int, span: range) -> Delta:
        self.forward_passes = self.sampler.forward_passes
        return self.delta(block, self.sampler.complete, self._cells_of(span))
