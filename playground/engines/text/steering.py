"""What a caller may ask of a recorded run, checked against that run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from playground.engines.text.edits import Edits
from playground.engines.text.room import transcript_of
from playground.engines.text.run import Setup, TextRun
from playground.engines.text.transcript import Transcript
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, Frame
from playground.traces.trace import Trace


@dataclass(frozen=True)
class Fork:
    """A run that repeats its parent's frames up to `step`. Edits take one more frame, which costs no pass."""

    setup: Setup
    parent: Trace
    step: int
    edits: Edits
    noise: Cell
    seed: int  # to go on with

    @property
    def frame(self) -> Frame:
        return self.parent.frames[self.step]

    def script(self) -> list[Delta]:
        """The frames to repeat. Without edits, a fork from the last frame ends there, as its parent did."""
        deltas = unfinished_deltas(self.parent, self.step)
        return [*deltas[:-1], self.frame.delta] if deltas and not self.edits else deltas

    def arrive(self, run: TextRun[Transcript], edited: Callable[[], Delta]) -> None:
        """Call this once the run has repeated the script. `edited` gives its delta after the edits."""
        run.transcript = self._transcript()
        run.resume_clock(self.frame.elapsed)
        run.new_seed = None if self.seed == seed_at(self.parent, self.step) else self.seed
        if self.seed != run.settings.seed:
            run.reseed(self.seed)
        if not self.edits:
            run.transcript.take_changes()  # the parent's frames have told all of it
            return
        whole, before = edited(), self.frame.cells
        changed = tuple((position, cell) for position, cell in whole.cells if cell != before[position])
        run.trace.append(replace(whole, cells=changed, steered=True))

    def _transcript(self) -> Transcript:
        """The frame's cells with the edits, read from the start. Edits also settle every draft."""
        cells, noise = list(self.frame.cells), self.noise
        for position in self.edits.remask:
            cells[position] = noise
        for position, token in self.edits.pins.items():
            cells[position] = Cell(token, "final", rule="given")
        if self.setup.guide:
            self.setup.guide.check([None if cell.state == "noise" else cell.token_id for cell in cells])
        return transcript_of(self.setup, cells, noise, keeps_drafts=not self.edits)


def seed_at(trace: Trace, step: int) -> int:
    seeds = (frame.delta.seed for frame in trace.frames[step::-1])
    return next((seed for seed in seeds if seed is not None), int(trace.settings.seed))


def unfinished_deltas(trace: Trace, last_step: int) -> list[Delta]:
    """Those from step 1 on, for a run that goes on after them."""
    return [replace(frame.delta, finish_reason=None) for frame in trace.frames[1 : last_step + 1]]


def check_belongs(trace: Trace, setup: Setup, vocabulary_size: int) -> None:
    """`setup` is what this engine makes of the trace's prompt and settings."""
    same_start = trace.frames[0].token_ids == [cell.token_id for cell in setup.cells]
    cells = (pair for frame in trace.frames for pair in frame.delta.cells if pair[1].state != "noise")
    in_range = all(p < setup.settings.length and 0 <= cell.token_id < vocabulary_size for p, cell in cells)
    if not (same_start and in_range and trace.prompt_tokens == setup.trace.prompt_tokens):
        raise foreign_trace(setup.trace.model)


def foreign_trace(model: str) -> PlaygroundError:
    return PlaygroundError(
        f"This trace does not follow from its settings on {model}. Use the model that made it."
    )
