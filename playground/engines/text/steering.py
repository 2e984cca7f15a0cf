"""What a caller may ask of a recorded run, checked against that run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from playground.engines.text.prompts import checked_text
from playground.engines.text.transcript import Transcribe, Transcript
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Cell, Delta, Trace
from playground.settings.description import whole_number


@dataclass(frozen=True)
class Edits:
    pins: dict[int, int]
    remask: frozenset[int]

    def __bool__(self) -> bool:
        return bool(self.pins or self.remask)

    def transcript_after(self, cells: Sequence[Cell], noise: Cell, transcribe: Transcribe) -> Transcript:
        """The cells with these edits, read from the start. Edits also settle every draft."""
        edited = list(cells)
        for position in self.remask:
            edited[position] = noise
        for position, token in self.pins.items():
            edited[position] = Cell(token, "final", rule="given")
        transcript = transcribe([cell if cell.state in ("given", "noise") else noise for cell in edited])
        for position, cell in enumerate(edited):
            if cell.state in ("draft", "final"):
                draft = cell.state == "draft" and not self
                transcript.commit(position, cell.token_id, cell.confidence, cell.rule or "given", draft)
        return transcript


def as_edit(whole: Delta, before: Sequence[Cell]) -> Delta:
    """The first delta of such a transcript, as the frame that follows `before`."""
    return replace(
        whole, cells=tuple((p, cell) for p, cell in whole.cells if cell != before[p]), steered=True
    )


def check_belongs(trace: Trace, fresh: Trace, vocabulary_size: int) -> None:
    """`fresh` is a run just started with the trace's prompt and settings."""
    same_start = trace.frames[0].token_ids == fresh.frames[0].token_ids
    cells = (pair for frame in trace.frames for pair in frame.delta.cells if pair[1].state != "noise")
    in_range = all(p < fresh.settings.length and 0 <= cell.token_id < vocabulary_size for p, cell in cells)
    if not (same_start and in_range and trace.usage.prompt_tokens == fresh.usage.prompt_tokens):
        raise foreign_trace(fresh.model)


def read_edits(pin: Any, remask: Any, length: int, vocabulary: Vocabulary, vocabulary_size: int) -> Edits:
    """A pin is a token id, or a text that fills as many positions as it has tokens. It wins over a remask."""
    if not isinstance(pin, Mapping | None):
        raise PlaygroundError(f"pin must map positions to texts or token ids; got {pin!r:.80}.", "pin")
    if isinstance(remask, str) or not isinstance(remask, Iterable | None):
        raise PlaygroundError(f"remask must be a list of positions; got {remask!r:.80}.", "remask")
    pins: dict[int, int] = {}
    for key, value in (pin or {}).items():
        # JSON has only text for keys.
        start = whole_number(
            int(key) if isinstance(key, str) and key.isdecimal() else key, "A pin's position", 0, length - 1
        )
        if isinstance(value, str):
            tokens = vocabulary.encode(checked_text(value, "pin"))
        else:
            tokens = [whole_number(value, "A pinned token id", 0, vocabulary_size - 1)]
        if not 1 <= len(tokens) <= length - start:
            room = f"from 1 to {length - start} fit from position {start}"
            raise PlaygroundError(f"The pin {value!r:.80} has {len(tokens)} tokens; {room}.", "pin")
        for position, token in enumerate(tokens, start):
            if pins.setdefault(position, token) != token:
                raise PlaygroundError(f"Two pins overlap at position {position}.", "pin")
    masked = {whole_number(position, "A position to remask", 0, length - 1) for position in remask or ()}
    return Edits(pins, frozenset(masked - pins.keys()))


def foreign_trace(model: str) -> PlaygroundError:
    return PlaygroundError(
        f"This trace does not follow from its settings on {model}. Use the model that made it."
    )
