"""A fork's pins and remasks, checked against the frame that they change."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from playground.engines.base import ForkRequest
from playground.engines.text.messages import checked_text
from playground.engines.text.room import Room
from playground.engines.text.run import Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.settings.description import whole_number
from playground.settings.text import MAX_LENGTH


@dataclass(frozen=True)
class Edits:
    """Positions are those of the canvas once `room` has been made."""

    pins: dict[int, int]
    remask: frozenset[int]
    room: Room

    def __bool__(self) -> bool:
        return bool(self.pins or self.remask)


class EditReader:
    """A pin is a token id, or a text that fills as many positions as it has tokens. It wins over a remask."""

    def __init__(
        self, request: ForkRequest, step: int, setup: Setup, vocabulary: Vocabulary, vocabulary_size: int
    ) -> None:
        self._request, self._setup, self._length = request, setup, setup.settings.length
        self._vocabulary, self._vocabulary_size = vocabulary, vocabulary_size
        self._cells, self._last_cells = (request.parent.frames[at].cells for at in (step, -1))

    def read(self) -> Edits:
        pin, remask, last = self._request.pin, self._request.remask, self._length - 1
        if not isinstance(pin, Mapping | None):
            raise PlaygroundError(f"pin must map positions to texts or token ids; got {pin!r:.80}.", "pin")
        if isinstance(remask, str) or not isinstance(remask, Iterable | None):
            raise PlaygroundError(f"remask must be a list of positions; got {remask!r:.80}.", "remask")
        masked = {whole_number(position, "A position to remask", 0, last) for position in remask or ()}
        runs, added = [], {}
        for key, value in (pin or {}).items():
            # JSON has only text for keys.
            number = int(key) if isinstance(key, str) and key.isdecimal() and len(key) < 10 else key
            start = whole_number(number, "A pin's position", 0, last)
            tokens = self._tokens(start, value)
            space = self._space_from(start, masked)
            if space is not None and len(tokens) > space:
                added[start + space] = len(tokens) - space
            elif not 1 <= len(tokens) <= self._length - start:
                fitting = f"from 1 to {self._length - start} fit from position {start}"
                raise PlaygroundError(f"The pin {value!r:.80} has {len(tokens)} tokens; {fitting}.", "pin")
            runs.append((start, tokens))
        room = Room(added)
        pins: dict[int, int] = {}
        for start, tokens in runs:
            for position, token in enumerate(tokens, room.moved(start)):
                if pins.setdefault(position, token) != token:
                    raise PlaygroundError(f"Two pins overlap at position {position}.", "pin")
        return Edits(pins, frozenset(map(room.moved, masked)) - pins.keys(), room)

    def _tokens(self, start: int, value: Any) -> list[int]:
        if not isinstance(value, str):
            return [whole_number(value, "A pinned token id", 0, self._vocabulary_size - 1)]
        most = MAX_LENGTH if self._request.fit else self._length
        if self._vocabulary.is_far_beyond(checked_text(value, "pin"), most):
            raise PlaygroundError(f"The pin {value!r:.80} has more tokens than the canvas's {most}.", "pin")
        return self._vocabulary.encode(" " + value if self._lacks_its_space(start, value) else value)

    def _lacks_its_space(self, start: int, text: str) -> bool:
        if not text or text[0].isspace():
            return False
        if start in self._setup.word_starts:
            return self._vocabulary.has_words
        replaced = self._cells[start].piece or self._last_cells[start].piece or self._cells[start].guess or ""
        return self._request.fit and text[0].isalnum() and replaced.startswith(" ")

    def _space_from(self, start: int, masked: set[int]) -> int | None:
        """How many positions a pin may fill before it meets what has to stay. None if nothing has to."""
        cells, fit = self._cells, self._request.fit
        if not fit and cells[start].state == "given":
            return None
        staying = ("given", "draft", "final") if fit else ("given",)
        ahead = (p for p in range(start + 1, self._length) if cells[p].state in staying and p not in masked)
        stop = next(ahead, self._length if fit else None)
        return None if stop is None else stop - start
