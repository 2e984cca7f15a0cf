"""Other phrases that could stand in a text, of any length.

Holes of several lengths are each filled from several first tokens. The fillings are then ranked by how likely
the model finds their tokens, together with the token that follows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf
from statistics import fmean

from torch import Tensor

from playground.engines.masked.revising.questions import Probe, Reader, Script, in_steps
from playground.engines.text.words import WORD
from playground.errors import PlaygroundError
from playground.frames import Record

MOST_TOKENS = 64  # in the phrase

_CONTEXT = 32  # tokens on either side
_LENGTHS = (-2, -1, 0, 1, 2)  # beside the phrase's own. A single token is always tried too
_PASSES, _ROUNDS = 4, 8  # to fill a hole; and with ever less likely first tokens, until there are enough
_CONSIDERED = 64  # tokens at each position


@dataclass
class _Filling:
    tokens: list[int | None]
    scores: list[float] = field(default_factory=list)  # log-probabilities

    @property
    def masks(self) -> list[int]:
        return [position for position, token in enumerate(self.tokens) if token is None]


class PhraseSearch:
    def __init__(self, reader: Reader, text: str, start: int, end: int, count: int) -> None:
        selected, vocabulary = text[start:end], reader.vocabulary
        self._reader, self._count, self._phrase = reader, count, selected.strip()
        self._branches = count // 2 + 1  # first tokens for each length, in one round
        if not self._phrase:
            raise PlaygroundError("Select some words: only white space lies between start and end.", "end")
        self._margins = selected.split(self._phrase, 1)
        before, after = text[:start] + self._margins[0], self._margins[1] + text[end:]
        space = vocabulary.space_of_next_word(before)
        self._starts_a_word = bool(space) and vocabulary.has_words
        length = len(vocabulary.encode(space + self._phrase))
        if length > (most := min(MOST_TOKENS, reader.room - max(_LENGTHS))):
            raise PlaygroundError(f"The phrase has {length:,} tokens. Select at most {most}.", "end")
        self._lengths = sorted({1, *(length + more for more in _LENGTHS if length + more > 0)})
        side = min(_CONTEXT, (reader.room - self._lengths[-1]) // 2)
        self._before = vocabulary.encode(before.removesuffix(space))[::-1][:side][::-1]
        self._after = vocabulary.encode(after)[:side]

    @property
    def work(self) -> int:
        """The tokens that one round computes."""
        longest = len(self._before) + self._lengths[-1] + len(self._after)
        return longest * len(self._lengths) * (1 + self._branches * (_PASSES + 1))

    def script(self, found: Callable[[Record], object]) -> Script[None]:
        openings: dict[int, list[tuple[int, float]]] = {}

        def note_openings(length: int, answer: Tensor) -> None:
            openings[length] = list(self._allowed(answer[0], 0, length, _ROUNDS * _CONSIDERED))

        yield from in_steps(self._ask([None] * n, [0], partial(note_openings, n)) for n in self._lengths)
        ranked: dict[str, tuple[float, str]] = {}
        for first in range(0, _ROUNDS * self._count, self._branches):
            fillings = [
                _Filling([token, *[None] * (length - 1)], [score])
                for length, own in openings.items()
                for token, score in own[first : first + self._branches]
            ]
            while unfilled := [filling for filling in fillings if filling.masks]:
                yield from in_steps(
                    self._ask(one.tokens, one.masks, partial(self._fill, one)) for one in unfilled
                )
            new = [(text, filling) for filling in fillings if (text := self._text_of(filling))]
            yield from in_steps(self._about_what_follows(filling) for _, filling in new if self._after)
            for text, filling in new:
                ranked[_plain(text)] = max(
                    (fmean(filling.scores), text), ranked.get(_plain(text), (-inf, ""))
                )
            if len(ranked) >= self._count:
                break
        for score, text in sorted(ranked.values(), reverse=True)[: self._count]:
            found(Record(text=text.join(self._margins), score=score))

    def _ask(self, hole: list[int | None], positions: list[int], read: Callable[[Tensor], object]) -> Probe:
        tokens = [*self._before, *(self._reader.mask if token is None else token for token in hole)]
        return self._reader.about([*tokens, *self._after], [len(self._before) + p for p in positions], read)

    def _about_what_follows(self, filling: _Filling) -> Probe:
        """A hole of the wrong length can have likely tokens, and still not lead on to the next."""
        tokens = [*self._before, *(token or 0 for token in filling.tokens), self._reader.mask]

        def read(answer: Tensor) -> None:
            filling.scores.append(float(answer[0, self._after[0]]))

        return self._reader.about([*tokens, *self._after[1:]], [len(tokens) - 1], read)

    def _fill(self, filling: _Filling, answer: Tensor) -> None:
        """The surest masks are filled first."""
        length = len(filling.tokens)
        best = {
            position: next(self._allowed(row, position, length, _CONSIDERED), (int(row.argmax()), -inf))
            for position, row in zip(filling.masks, answer, strict=True)
        }
        for position in sorted(best, key=lambda position: -best[position][1])[: ceil((length - 1) / _PASSES)]:
            filling.tokens[position] = best[position][0]
            filling.scores.append(best[position][1])

    def _allowed(
        self, row: Tensor, position: int, length: int, considered: int
    ) -> Iterator[tuple[int, float]]:
        """The phrase's own edges say whether a replacement begins and ends with a word."""
        likeliest, phrase = row.topk(min(considered, len(row))), self._phrase
        needs_word = (position == 0 and WORD.match(phrase)) or (
            position == length - 1 and WORD.match(phrase[-1])
        )
        for token, score in zip(likeliest.indices.tolist(), likeliest.values.tolist(), strict=True):
            raw = self._reader.vocabulary.token_bytes(token)
            piece = raw.decode(errors="ignore")
            if not raw or ("\n" in piece and "\n" not in phrase):
                continue
            if position == 0 and self._starts_a_word and not raw.startswith(b" "):
                continue
            if not (needs_word and piece and not WORD.match(piece.strip()[-1:])):
                yield token, score

    def _text_of(self, filling: _Filling) -> str:
        """Empty for one that is no alternative."""
        text = self._reader.spell(token or 0 for token in filling.tokens).strip()
        return "" if _plain(text) in ("", _plain(self._phrase)) or -inf in filling.scores else text


def _plain(text: str) -> str:
    """Two phrases that differ only in case, spacing or marks count as one."""
    return " ".join(WORD.findall(text.casefold())) or text
