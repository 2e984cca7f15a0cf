"""Why a token came: what the model thought of one position, step by step."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from playground.errors import PlaygroundError
from playground.frames import Cell
from playground.settings.description import whole_number
from playground.traces.trace import Trace

CANDIDATES, MAX_CANDIDATES = 5, 50


class Candidate(NamedTuple):
    token_id: int
    piece: str
    probability: float  # after guidance and penalties, before temperature


class Look(NamedTuple):
    step: int
    candidates: list[Candidate]  # likeliest first


@dataclass
class Inspection:
    """An engine fills in the looks as it recomputes them."""

    position: int
    cell: Cell  # as the run left it
    committed_at: int | None  # the step that wrote its token; 0 if it was given, None if it is still noise
    top: int
    looks: list[Look] = field(default_factory=list)

    @classmethod
    def of(cls, trace: Trace, position: int, top: int) -> Self:
        """All that the trace itself can tell."""
        cells = trace.frames[-1].cells
        if not cells:
            raise PlaygroundError("Only a run of text has cells to inspect.")
        position = whole_number(position, "position", 0, len(cells) - 1)
        cell, written = cells[position], None
        for frame in trace.frames:
            if version := dict(frame.delta.cells).get(position):
                if version.state == "noise" or version.token_id != cell.token_id:
                    written = None
                elif written is None:
                    written = frame.step
        return cls(position, cell, written, whole_number(top, "top", 1, MAX_CANDIDATES))

    @property
    def rule(self) -> str | None:
        return self.cell.rule
