"""A canvas being denoised, and the frames that tell of it."""

from collections.abc import Callable
from dataclasses import replace

from playground.engines.text.run import Setup, TextRun
from playground.engines.text.transcript import Transcript
from playground.frames import Delta, Frame
from playground.sampling.canvas import Writes
from playground.sampling.loop import Outcome, Sampler

MakeSampler = Callable[[Setup], Sampler]


class MaskedRun(TextRun[Transcript]):
    """A hole such as [MASK*1..8] has cells for its greatest length, and the first step leaves some unused.

    The sampler's canvas lacks those, so the model never sees them. `_places` has the cell of each position.
    """

    def __init__(self, setup: Setup, make_sampler: MakeSampler) -> None:
        super().__init__(setup.trace, setup.settings, setup.transcribe(setup.cells))
        self._setup, self._make_sampler = setup, make_sampler
        self.sampler = make_sampler(setup)
        self.undecided = setup.ranged_holes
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
        for position, token in outcome.forced.items():
            transcript.commit(self._places[position], token, None, "forced", outcome.drafted)
        if outcome.block_finished:
            transcript.settle(self._cells_of(outcome.span))
        return self.trace.append(self._delta_of(outcome.block, outcome.span))

    def record_lengths(self, unused: frozenset[int], filler: int) -> Frame:
        """`filler` is a token without text."""
        self._decide_lengths(unused)
        for place in unused:
            self.transcript.commit(place, filler, None, "unused")
        return self.trace.append(self._delta_of(self.sampler.block.index, self.sampler.block.span))

    def _decide_lengths(self, unused: frozenset[int]) -> None:
        self._steer_sampler({}, unused)
        self.sampler.forward_passes += 1
        self.undecided = ()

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
            word_starts=frozenset(self._positions[place] for place in setup.word_starts - self._unused),
        )

    def _cells_of(self, span: range) -> range:
        places = self._places[max(span.start, 0) : span.stop]
        return range(places[0], places[-1] + 1)

    def _delta_of(self, block: int, span: range) -> Delta:
        self.forward_passes = self.sampler.forward_passes
        return self.delta(block, self.sampler.complete, self._cells_of(span))
