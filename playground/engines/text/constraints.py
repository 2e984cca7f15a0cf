"""The settings `json_schema`, `regex` and `choices`, for one model's vocabulary."""

import json
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

from playground.engines.text.answer import Answer
from playground.engines.text.transcript import Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell
from playground.sampling.constraints.automaton import NEVER, SHORT, Automaton, Spellings
from playground.sampling.constraints.guide import Guide
from playground.sampling.constraints.patterns import either, literal, whole_match
from playground.sampling.constraints.schemas import Translation, translate
from playground.settings.text import constraint_in

_KEPT = 8  # automata, for the requests that repeat a constraint
_USUAL_BYTES = 4  # of a token. A limit beyond this for each cell is not one that an answer comes near
_LONGEST_COUNTED = 1024  # bytes; each takes about ten states


class Guides:
    def __init__(
        self, vocabulary: Vocabulary, size: int, stop_ids: Collection[int], barred: Collection[int] = ()
    ) -> None:
        self._vocabulary, self._size, self._stop_ids, self._barred = vocabulary, size, stop_ids, set(barred)
        self._compiling = lru_cache(_KEPT)(lambda *key: Future[Automaton]())
        self._lock = Lock()

    def find(self, settings: Mapping[str, Any]) -> Guide | None:
        if not (name := constraint_in(settings)):
            return None
        if name != "json_schema":
            regex = either(map(literal, settings[name])) if name == "choices" else whole_match(settings[name])
            return Guide(self._automaton(regex, name, False), self._tokenize)
        as_json, length = json.dumps(settings[name]), settings["length"]
        guide = self._for_schema(as_json, length, min(_USUAL_BYTES * length, _LONGEST_COUNTED + 1))
        if guide.most_bytes is not None and guide.most_bytes < SHORT * guide.automaton.shortest:
            return self._for_schema(as_json, length, SHORT * length)  # the rest of the answer needs that room
        return guide

    def _for_schema(self, as_json: str, length: int, reach: int) -> Guide:
        regex, most_bytes = _translated(as_json, reach)
        if most_bytes is not None and most_bytes >= length * self._spellings.lengths.max():
            most_bytes = None
        return Guide(
            self._automaton(regex, "json_schema", most_bytes is not None), self._tokenize, most_bytes
        )

    def _automaton(self, regex: str, name: str, is_budgeted: bool) -> Automaton:
        """Requests that come together wait for one compilation, and share its verdict."""
        with self._lock:
            compiled = self._compiling(regex, name, is_budgeted)
            is_first = not (compiled.running() or compiled.done()) and compiled.set_running_or_notify_cancel()
        if is_first:
            try:
                compiled.set_result(Automaton(regex, name, self._spellings, is_budgeted))
            except BaseException as error:
                if type(error) is not PlaygroundError:  # it says nothing of the constraint, so it is not kept
                    self._compiling.cache_clear()
                compiled.set_exception(error)
        if isinstance(refusal := compiled.exception(), PlaygroundError):
            raise type(refusal)(str(refusal), refusal.setting)
        if compiled.result().shortest == NEVER:
            raise PlaygroundError(f"Nothing that this model's tokens can spell fits {name}.", name)
        return compiled.result()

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


@lru_cache(_KEPT)
def _translated(as_json: str, reach: int) -> Translation:
    return translate(json.loads(as_json), reach)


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
