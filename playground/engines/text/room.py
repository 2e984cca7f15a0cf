"""Makes room for a pin that is longer than its place, by lengthening the canvas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from playground.engines.text.run import Setup
from playground.engines.text.transcript import Transcript
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, Frame
from playground.traces.trace import Trace

Item = TypeVar("Item")


def transcript_of(setup: Setup, cells: Sequence[Cell], noise: Cell, keeps_drafts: bool = False) -> Transcript:
    """Cells that have been put together by hand, read from the start."""
    transcript = setup.transcribe([cell if cell.state in ("given", "noise") else noise for cell in cells])
    for position, cell in enumerate(cells):
        if cell.state in ("draft", "final"):
            draft = cell.state == "draft" and keeps_drafts
            transcript.commit(position, cell.token_id, cell.confidence, cell.rule or "given", draft)
    return transcript


class Room:
    def __init__(self, added: Mapping[int, int]) -> None:
        """So many new positions go in before each of these."""
        self._added, self.size = added, sum(added.values())

    def moved(self, position: int) -> int:
        return position + sum(count for before, count in self._added.items() if before <= position)

    def settings(self, old: Setup, honours_steps: bool) -> dict[str, Any]:
        settings = dict(old.trace.settings)
        settings |= {"length": old.settings.length + self.size}
        settings |= {"steps": old.settings.steps + self.size if honours_steps else None}
        if old.settings.canvas:
            pieces = [
                cell.piece if cell.state == "given" else old.loose_text.get(position, "") + "[MASK]"
                for position, cell in enumerate(old.cells)
            ]
            canvas = "".join(self._widened(pieces, "[MASK]")) + old.loose_text.get(len(pieces), "")
            settings |= {"canvas": canvas, "length": None}
        return settings

    def parent(self, old: Setup, frame: Frame, new: Setup, noise: Cell) -> Trace:
        """A run on the longer canvas that reaches `frame` in one step by hand, for the fork to go on from."""
        ids = [cell.token_id for cell in self._widened(old.cells, noise)]
        if ids != [cell.token_id for cell in new.cells]:
            raise PlaygroundError("There is no way to make room for the pin here. Select more tokens.", "pin")
        settled = [cell._replace(state="final") if cell.state == "draft" else cell for cell in frame.cells]
        widened = self._widened(settled, noise)
        changed = tuple((p, cell) for p, cell in enumerate(widened) if cell[:2] != new.cells[p][:2])
        _, text, reasoning = transcript_of(new, widened, noise).take_changes()
        jump = replace(frame.delta, step=1, cells=changed, text=text, reasoning=reasoning, steered=True)
        jump = replace(jump, span=(0, 0), end=None, finish_reason=None, warnings=(), seed=None, candidates=())
        deltas = [Delta(0, cells=tuple(enumerate(new.cells))), *([jump] if changed else [])]
        return Trace(new.trace.model, new.trace.prompt, new.trace.settings, new.trace.prompt_tokens, deltas)

    def _widened(self, items: Sequence[Item], filler: Item) -> list[Item]:
        widened = [filler] * (len(items) + self.size)
        for position, item in enumerate(items):
            widened[self.moved(position)] = item
        return widened
