"""How much each word of a text surprises the model, and what it would write there.

A word's surprise is the sum over its tokens, each predicted with the rest of the word masked. Tokens that lie
far enough apart share a pass, so a text of any length costs about ten passes over it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from torch import Tensor

from playground.engines.masked.revising.questions import Probe, Reader, Script, in_steps
from playground.engines.text.words import WORD, Part, SplitText
from playground.frames import Record

PASSES_OVER_A_TEXT = 20  # about, counting the overlap of the windows

_WINDOW = 384  # tokens. A third of them are only context
_APART = 7  # tokens in sight between two masks
_MOST_MASKED = 8  # of one word at a time
_SUGGESTIONS, _CONSIDERED = 5, 200

Found = Callable[[Record], object]


def review(reader: Reader, text: SplitText, found: Found) -> Script[None]:
    """Each word is reported as soon as all is known of it."""
    suggested: dict[Part, list[tuple[str, float]]] = {}

    def suggest(word: Part, row: Tensor) -> None:
        suggested[word] = _suggestions(reader, text, word, row)

    def report(word: Part, surprise: float) -> None:
        place = {"text": text.spelling(word), "start": word.start, "end": word.end}
        found(Record(place, surprise=surprise, suggestions=suggested.pop(word)))

    yield from in_steps(_Survey(reader, text, report, suggest).questions(text.words))


def surprises(reader: Reader, text: SplitText, parts: Sequence[Part]) -> Script[dict[Part, float]]:
    known: dict[Part, float] = {}
    yield from in_steps(_Survey(reader, text, known.__setitem__).questions(parts))
    return known


class _Survey:
    def __init__(
        self,
        reader: Reader,
        text: SplitText,
        report: Callable[[Part, float], object],
        suggest: Callable[[Part, Tensor], object] | None = None,
    ) -> None:
        self._reader, self._ids, self._report, self._suggest = reader, text.ids, report, suggest
        self._scores: dict[Part, list[float]] = {}

    def questions(self, parts: Sequence[Part]) -> Iterator[Probe]:
        part_of = {position: part for part in parts for position in part.tokens}
        for core, window in _windows(len(self._ids), min(_WINDOW, self._reader.room)):
            own = [(position, part_of[position]) for position in core if position in part_of]
            if self._suggest:
                long = [
                    (range(at, min(part.tokens.stop, window.stop)), part)
                    for at, part in own
                    if at == part.tokens.start and len(part.tokens) > 1
                ]
                yield from (self._with_one_mask_each(window, group) for group in _apart(long))
            rests = [
                (range(at, min(part.tokens.stop, at + _MOST_MASKED, window.stop)), part) for at, part in own
            ]
            yield from (self._with_masks(window, group) for group in _apart(rests))

    def _with_one_mask_each(self, window: range, group: list[tuple[range, Part]]) -> Probe:
        """Under a mask for each of its tokens, the model would suggest only the starts of long words."""
        tokens, positions, start = [], [], window.start
        for span, _ in group:
            tokens += self._ids[start : span.start]
            positions.append(len(tokens))
            tokens.append(self._reader.mask)
            start = span.stop

        def read(answer: Tensor) -> None:
            for (_, part), row in zip(group, answer, strict=True):
                assert self._suggest
                self._suggest(part, row)

        return self._reader.about([*tokens, *self._ids[start : window.stop]], positions, read)

    def _with_masks(self, window: range, group: list[tuple[range, Part]]) -> Probe:
        masked = {position for span, _ in group for position in span}
        tokens = [self._reader.mask if at in masked else self._ids[at] for at in window]
        positions = [span.start - window.start for span, _ in group]
        return self._reader.about(tokens, positions, partial(self._read_scores, group))

    def _read_scores(self, group: list[tuple[range, Part]], answer: Tensor) -> None:
        scores = answer[range(len(group)), [self._ids[span.start] for span, _ in group]].tolist()
        for (_, part), row, score in zip(group, answer, scores, strict=True):
            if self._suggest and len(part.tokens) == 1:
                self._suggest(part, row)
            self._scores.setdefault(part, []).append(score)
            if len(self._scores[part]) == len(part.tokens):
                self._report(part, abs(sum(self._scores.pop(part))))


def _windows(length: int, size: int) -> Iterator[tuple[range, range]]:
    """The positions to score, and those that the model sees meanwhile."""
    step = length if length <= size else max(size * 2 // 3, 1)
    for start in range(0, length, step):
        first = max(min(start - (size - step) // 2, length - size), 0)
        yield range(start, min(start + step, length)), range(first, min(first + size, length))


def _apart(spans: Iterable[tuple[range, Part]]) -> list[list[tuple[range, Part]]]:
    """As few groups as keep their members apart."""
    groups: list[list[tuple[range, Part]]] = []
    for span, part in spans:
        group = next((one for one in groups if one[-1][0].stop + _APART <= span.start), None)
        if group is None:
            groups.append(group := [])
        group.append((span, part))
    return groups


def _suggestions(reader: Reader, text: SplitText, word: Part, row: Tensor) -> list[tuple[str, float]]:
    """Other whole words, ready to stand in its place."""
    follows_a_space = text.text[text.edges[word.tokens.start] : word.start].endswith(" ")
    needs_space = follows_a_space and reader.vocabulary.has_words
    likeliest, shares = row.topk(min(_CONSIDERED, len(row))), dict[str, float]()
    for token, share in zip(likeliest.indices.tolist(), likeliest.values.exp().tolist(), strict=True):
        piece = reader.spell([token])
        other = piece.removeprefix(" ")
        if WORD.fullmatch(other) and other != text.spelling(word) and (piece != other or not needs_space):
            shares.setdefault(other, share)
        if len(shares) == _SUGGESTIONS:
            break
    return list(shares.items())
