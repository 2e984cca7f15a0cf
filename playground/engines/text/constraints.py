"""The settings `json_schema`, `regex` and `choices`, for one model's vocabulary."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from playground.engines.text.answer import Answer
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell
from playground.sampling.constraints.automaton import NEVER, Automaton, Spellings
from playground.sampling.constraints.guide import Guide
from playground.sampling.constraints.patterns import either, literal, whole_match
from playground.sampling.constraints.schemas import schema_regex
from playground.settings.text import constraint_in

_KEPT = 8  # automata, for the requests that repeat a constraint


class Guides:
    def __init__(
        self, vocabulary: Vocabulary, size: int, stop_ids: Collection[int], barred: Collection[int] = ()
    ) -> None:
        self._vocabulary, self._size, self._stop_ids, self._barred = vocabulary, size, stop_ids, set(barred)
        self._compiled = lru_cache(_KEPT)(self._compile)

    def find(self, settings: Mapping[str, Any]) -> Guide | None:
        name = constraint_in(settings)
        return self._compiled(name, json.dumps(settings[name])) if name else None

    def _compile(self, name: str, as_json: str) -> Guide:
        value = json.loads(as_json)
        if name == "choices":
            regex = either(map(literal, value))
        else:
            regex = whole_match(value) if name == "regex" else schema_regex(value)
        automaton = Automaton(regex, name, self._spellings)
        if automaton.shortest == NEVER:
            raise PlaygroundError(f"Nothing that this model's tokens can spell fits {name}.", name)
        return Guide(automaton, self._tokenize)

    @cached_property
    def _spellings(self) -> Spellings:
        spell = self._vocabulary.token_bytes
        return Spellings(
            [
                None if t in self._barred else b"" if t in self._stop_ids else spell(t)
                for t in range(self._size)
            ]
        )

    def _tokenize(self, text: bytes) -> list[int]:
        """The text's tokens, up to the first that the tokenizer has changed, as by lowering its case."""
        tokens = []
        for token in self._vocabulary.encode(text.decode(errors="ignore")):
            spelling = self._vocabulary.token_bytes(token)
            if not (spelling and text.startswith(spelling) and token < self._size):
                break
            tokens.append(token)
            text = text.removeprefix(spelling)
        return tokens


def check_room(guide: Guide, length: int) -> None:
    name, needed = guide.automaton.setting, guide.automaton.shortest
    if length < needed:
        cause = f"The shortest answer that fits {name} needs a length of {needed:,}; got {length:,}"
        raise PlaygroundError(f"{cause}. Use at least that, and more to leave the model a choice.", "length")


class MatchTranscript(Transcript):
    """Its text is exactly the match. Tags such as <think> are plain text, and what follows is left out."""

    def __init__(
        self, cells: Sequence[Cell], vocabulary: Vocabulary, stop_ids: Collection[int], automaton: Automaton
    ) -> None:
        super().__init__(cells, vocabulary, stop_ids, Answer((), (), ""), automaton.drops_leading_space)
        self._automaton, self._state = automaton, automaton.start

    def _read_committed_prefix(self) -> None:
        automaton, cells = self._automaton, self._cells
        while not self.stopped and cells[self._read].state == "final":
            cell = cells[self._read]
            self._state = automaton.after(self._state, cell.token_id)
            if self._state != automaton.ended:
                self._answer.add_given(cell.piece)
                self.completion_tokens += cell.rule != "given"
                self._read += 1
            self.stopped = automaton.is_last(self._state) or self._read == len(cells)
        if self.stopped and self._read < len(cells):
            self._end_at(self._read)
