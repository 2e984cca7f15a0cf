"""The runner sends only text. This cuts it back into tokens and lays them on a canvas."""

from collections.abc import Sequence
from itertools import chain, repeat, zip_longest

from playground.engines.text.answer import REASONING_MARKERS, Answer
from playground.engines.text.run import EMPTY, NO_TOKEN
from playground.frames import Cell

_CONTROL, _BYTE = 3, 6  # among GGUF's token types


class Splitter:
    """Takes the longest token at each point, which is nearly always what the model wrote."""

    def __init__(self, tokens: Sequence[str], types: Sequence[int]) -> None:
        self._ids: dict[str, int] = {}
        self._markers: set[str] = set()
        for token_id, (token, kind) in enumerate(zip_longest(tokens, types[: len(tokens)])):
            if kind != _BYTE:
                self._ids.setdefault(token.replace("▁", " "), token_id)
            if kind == _CONTROL and token not in REASONING_MARKERS:
                self._markers.add(token)
        self._longest = max(map(len, self._ids), default=1)

    def split(self, text: str) -> list[Cell]:
        cells, start = [], 0
        while start < len(text):
            candidates = (text[start : start + size] for size in range(self._longest, 1, -1))
            piece = next((piece for piece in candidates if piece in self._ids), text[start])
            cell = Cell(self._ids.get(piece, NO_TOKEN), "draft", piece)
            cells.append(cell._replace(piece="", marker=piece) if piece in self._markers else cell)
            start += len(piece)
        return cells


class RunnerCanvas:
    ends_in_given_text = False

    def __init__(self, length: int, block_length: int, splitter: Splitter, answer: Answer) -> None:
        self._block_length, self._splitter, self._answer = block_length, splitter, answer
        self._cells = [EMPTY] * length
        self._changed = dict(enumerate(self._cells))
        self._committed = ""
        self.block = 0
        self.blocks_committed = 0
        self.completion_tokens = 0  # by the splitter's count, until the runner tells its own
        self.reached = 0  # the position after the last committed token
        self.overflowed = False  # the runner wrote past `length`
        self.stopped = False
        self.end: int | None = None

    @property
    def span(self) -> range:
        start = self.block * self._block_length
        return range(start, min(start + self._block_length, len(self._cells)))

    @property
    def met_stop_string(self) -> bool:
        return self._answer.stopped

    def draft(self, block: int, text: str) -> None:
        self.block = block
        self._lay(self._tokens_of_block(text), Cell(NO_TOKEN, "draft"))

    def commit(self, block: int, whole_answer: str) -> None:
        self.block = block
        # A character that two blocks share is whole only once the second has come.
        whole_answer = whole_answer.rstrip("\ufffd")
        text, self._committed = whole_answer[len(self._committed) :], whole_answer
        cells = [cell._replace(state="final") for cell in self._tokens_of_block(text)]
        self._lay(cells, Cell(NO_TOKEN, "final"))
        self.blocks_committed += 1
        self.overflowed = len(cells) > len(self.span)
        for position, cell in zip(self.span, cells, strict=False):
            self._answer.add_generated(cell.piece, may_end=True)
            self.completion_tokens, self.reached = self.completion_tokens + 1, position + 1
            if self.met_stop_string:
                self._take_back(self._answer.cut)
                break

    def finish(self, stopped: bool) -> None:
        """The run ends here: at a stop, or else at its length."""
        self._answer.flush()
        self.stopped, self.end = stopped, self.reached if stopped else None

    def take_changes(self) -> tuple[tuple[tuple[int, Cell], ...], str, str]:
        """The cells, answer and reasoning that are new since the last call."""
        changed, self._changed = self._changed, {}
        return tuple(sorted(changed.items())), *self._answer.take()

    def _tokens_of_block(self, text: str) -> list[Cell]:
        cells = self._splitter.split(text)
        # No block holds more tokens than this, so a surplus is the splitter's fault and must not cost text.
        if surplus := cells[self._block_length :]:
            last = cells[self._block_length - 1]
            piece = last.piece + "".join(cell.piece for cell in surplus)
            cells[self._block_length - 1 :] = [Cell(NO_TOKEN, last.state, piece)]
        return cells

    def _lay(self, cells: Sequence[Cell], filler: Cell) -> None:
        for position, cell in zip(self.span, chain(cells, repeat(filler)), strict=False):
            if cell != self._cells[position]:
                self._cells[position] = self._changed[position] = cell

    def _take_back(self, characters: int) -> None:
        while self.reached and 0 < len(self._cells[self.reached - 1].piece) <= characters:
            self.reached -= 1
            characters -= len(self._cells[self.reached].piece)
