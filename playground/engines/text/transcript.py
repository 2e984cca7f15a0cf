"""Reads a canvas of tokens as cells and text, and keeps track of what has changed."""

import codecs
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from playground.engines.text.answer import Answer
from playground.engines.text.vocabulary import Vocabulary
from playground.frames import Cell, Rule

# A UTF-8 character has at most four bytes, so it reaches at most three cells further.
_REACH = 3
_GENERATED = ("draft", "final")
_UNCOUNTED = ("given", "unused")  # the rules of cells that the model did not write
_SETTLED = ("given", "final")


class Transcript:
    def __init__(
        self,
        cells: Sequence[Cell],
        vocabulary: Vocabulary,
        stop_ids: Collection[int],
        answer: Answer,
        drops_leading_space: bool,
        loose_text: Mapping[int, str] | None = None,
    ) -> None:
        """`loose_text` is given text that no given cell holds, by the position that it stands before."""
        self._cells = list(cells)
        self._vocabulary = vocabulary
        self._stop_ids = stop_ids
        self._answer = answer
        self._drops_leading_space = drops_leading_space
        self._loose_text = loose_text or {}
        self._changed = dict(enumerate(cells))
        # A stop token before given text only leaves its hole shorter.
        after_given = (p + 1 for p, cell in enumerate(cells) if cell.state == "given")
        self._open_from = max([0, *after_given, *self._loose_text])
        self._read, self._is_read = 0, False
        self.end: int | None = None
        self.stopped = False  # everything before a stop is final
        self.completion_tokens = 0
        self.ends_in_given_text = self._open_from == len(cells)

    def guess(self, position: int, token_id: int, confidence: float) -> None:
        guess = self._vocabulary.token_bytes(token_id).decode(errors="ignore")
        # Finer confidence would change every mask at every step, and a trace would grow as their product.
        cell, confidence = self._cells[position], round(confidence, 1)
        if (guess, confidence) != (cell.guess, cell.confidence):
            self._set(position, Cell(cell.token_id, "noise", "", confidence, guess))

    def commit(
        self, position: int, token_id: int, confidence: float | None, rule: Rule, draft: bool = False
    ) -> None:
        """A draft may still be replaced, so it stays out of the text until `settle`."""
        marker = self._vocabulary.markers.get(token_id)
        self._set(position, Cell(token_id, "draft" if draft else "final", "", confidence, None, rule, marker))
        self._respell_from(position)
        self._note_stop(position)

    def remask(self, position: int, mask_id: int) -> None:
        """Only a draft can be taken back, so the text loses nothing."""
        self._set(position, Cell(mask_id, "noise"))
        self._respell_from(position + 1)

    def settle(self, positions: Iterable[int]) -> None:
        for position in positions:
            if self._cells[position].state == "draft":
                self._set(position, self._cells[position]._replace(state="final"))
                self._note_stop(position)

    def take_changes(self) -> tuple[tuple[tuple[int, Cell], ...], str, str]:
        """The cells, answer and reasoning that are new since the last call."""
        self._read_committed_prefix()
        changed, self._changed = self._changed, {}
        return tuple(sorted(changed.items())), *self._answer.take()

    def _read_committed_prefix(self) -> None:
        while (
            not self.stopped and self._read < len(self._cells) and self._cells[self._read].state in _SETTLED
        ):
            cell = self._cells[self._read]
            self._read_loose_text()
            if self._read == self.end:
                self.stopped = True
                break
            if cell.state == "given":
                self._answer.add_given(cell.piece)
            else:
                written = cell.piece.removeprefix(self._loose_text_shown_by(self._read))
                self._answer.add_generated(written, may_end=self._read >= self._open_from)
                self.completion_tokens += cell.token_id not in self._stop_ids and cell.rule not in _UNCOUNTED
            self._read += 1
            if self._answer.stopped:
                self.stopped = True
                self._end_at(self._first_cell_cut())
        if not self._is_read and (self.stopped or self._read == len(self._cells)):
            self._is_read = True
            self._answer.flush()
            if not self.stopped:
                self._read_loose_text()

    def _read_loose_text(self) -> None:
        if self._read in self._loose_text:
            self._answer.add_given(self._loose_text[self._read])

    def _first_cell_cut(self) -> int:
        position, cut = self._read, self._answer.cut
        while position and 0 < len(self._cells[position - 1].piece) <= cut:
            position -= 1
            cut -= len(self._cells[position].piece)
        return position

    def _respell_from(self, position: int) -> None:
        """A token can change the next few cells' characters, and which cell shows a hole's loose text."""
        for neighbour in range(position, len(self._cells)):
            cell = self._cells[neighbour]
            if cell.state not in _GENERATED:
                break
            if (piece := self._piece(neighbour)) != cell.piece:
                self._set(neighbour, cell._replace(piece=piece))
            if neighbour >= position + _REACH and (piece or not self._loose_text):
                break

    def _piece(self, position: int) -> str:
        """The characters that this token completes. Bytes that form no character are left out."""
        start = position
        while start > max(position - _REACH, 0) and self._cells[start - 1].state in _GENERATED:
            start -= 1
        decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        piece = ""
        for cell in self._cells[start : position + 1]:
            piece = decoder.decode(self._vocabulary.token_bytes(cell.token_id))
        if piece and (loose := self._loose_text_shown_by(position)):
            return loose + (piece.removeprefix(" ") if loose[-1].isspace() else piece)
        return piece.removeprefix(" ") if position == 0 and self._drops_leading_space else piece

    def _loose_text_shown_by(self, position: int) -> str:
        """On the canvas, the first of a hole's cells that has any text shows the loose text before it."""
        while self._loose_text and position and position not in self._loose_text:
            before = self._cells[position - 1]
            if before.piece or before.state not in _GENERATED:
                return ""
            position -= 1
        return self._loose_text.get(position, "")

    def _set(self, position: int, cell: Cell) -> None:
        self._cells[position] = self._changed[position] = cell

    def _note_stop(self, position: int) -> None:
        cell = self._cells[position]
        if cell.state == "final" and cell.token_id in self._stop_ids and position >= self._open_from:
            self._end_at(position)

    def _end_at(self, position: int) -> None:
        self.end = position if self.end is None else min(self.end, position)


Transcribe = Callable[[Sequence[Cell]], Transcript]
