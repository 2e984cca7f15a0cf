"""A run's canvas as a stream shows it, kept up to date from each frame's changes."""

from playground.frames import Cell, Frame

NOISE = "░"


class StreamedCanvas:
    def __init__(self) -> None:
        self._cells: list[Cell] = []
        self._pieces: list[str] = []
        self._settled = 0
        self._end: int | None = None

    def apply(self, frame: Frame) -> None:
        self._end = frame.delta.end
        for position, cell in frame.delta.cells:
            self._cells[position : position + 1] = [cell]
            self._pieces[position : position + 1] = [cell.piece or (NOISE if cell.state == "noise" else "")]
        while self._settled < len(self._cells) and self._cells[self._settled].state in ("given", "final"):
            self._settled += 1

    @property
    def text(self) -> str:
        """Up to the answer's end, with a placeholder for each position that is still noise."""
        return "".join(self._pieces[: self._end])

    @property
    def token_ids(self) -> list[int]:
        return [cell.token_id for cell in self._cells]

    def settled_cells(self, start: int) -> list[Cell]:
        return self._cells[start : self.settled]

    @property
    def settled(self) -> int:
        """How many positions at the start of the answer can no longer change."""
        return self._settled if self._end is None else min(self._settled, self._end)
