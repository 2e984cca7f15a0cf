"""A canvas being denoised, and the frames that tell of it."""

from playground.engines.text.run import Setup, TextRun
from playground.engines.text.transcript import Transcript
from playground.frames import Delta, Frame
from playground.sampling.loop import Outcome, Sampler


class MaskedRun(TextRun[Transcript]):
    def __init__(self, setup: Setup, sampler: Sampler) -> None:
        super().__init__(setup.trace, setup.settings, setup.transcribe(setup.cells))
        self.sampler = sampler
        self.trace.append(self._delta_of(sampler.block.index, sampler.block.span))

    def record(self, outcome: Outcome) -> Frame:
        tokens, confidences, guesses, guess_confidences = (row.tolist() for row in outcome.proposals[:4])
        transcript, canvas, decision = self.transcript, self.sampler.canvas, outcome.decision
        for position in decision.remasked:
            if position < canvas.length:
                transcript.remask(position, canvas.mask)
        for index, position in enumerate(outcome.positions):
            if position >= canvas.length:
                break
            if position in outcome.forced:
                continue
            if rule := decision.chosen.get(position):
                transcript.commit(position, int(tokens[index]), confidences[index], rule, outcome.drafted)
            elif canvas.noise[position]:
                transcript.guess(position, int(guesses[index]), guess_confidences[index])
        for position, token in outcome.forced.items():
            transcript.commit(position, token, None, "forced", outcome.drafted)
        if outcome.block_finished:
            transcript.settle(self.on_canvas(outcome.span))
        return self.trace.append(self._delta_of(outcome.block, outcome.span))

    def _delta_of(self, block: int, span: range) -> Delta:
        self.forward_passes = self.sampler.forward_passes
        return self.delta(block, self.sampler.complete, span)
