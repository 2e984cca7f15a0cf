"""A denoiser that begins each run from what earlier prompts have left, where that is exact.

That holds for a block-causal model: what it computes for a block depends on nothing after that block.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from playground.engines.text.prefixes import SHORTEST, Layer, Marks, Match, Prefixes, Snapshot, shared_length
from playground.sampling.denoiser import Denoiser, Query

_WORTH_A_PASS = 64  # tokens


class Resumable(Denoiser, Protocol):
    def marks(self, query: Query) -> Marks:
        """For the positions before the last block."""

    def snapshot(self, query: Query) -> Snapshot:
        """Of those positions, once the query has been answered."""

    def restore(self, query: Query, layers: Iterable[Layer], length: int) -> Query:
        """Fill its empty cache up to `length`, and give the query for the rest."""


class _Start(NamedTuple):
    """The first query of a run."""

    key: Hashable
    marks: Marks
    most: int  # the positions whose logits are wanted must be computed
    block_length: int


class Resuming:
    can_cache = True

    def __init__(self, denoiser: Resumable, prefixes: Prefixes) -> None:
        self._denoiser, self._prefixes = denoiser, prefixes

    def predict(self, queries: Sequence[Query]) -> Iterator[Tensor]:
        """Runs that begin together with much in common wait for the first of them to read that."""
        starts = [self._start_of(query) for query in queries]
        waits = [self._should_wait(start, starts[:number]) for number, start in enumerate(starts)]
        asked = list(zip(queries, starts, waits, strict=True))
        answers = [
            self._answer([(query, start) for query, start, own in asked if own == turn])
            for turn in (False, True)
        ]
        return (next(answers[own]) for own in waits)

    def close(self) -> None:
        self._denoiser.close()

    def _start_of(self, query: Query) -> _Start | None:
        scope = query.reuse.scope if query.reuse and self._prefixes.has_room else None
        if scope is None or query.cache != {} or not query.block_length or query.last_block < SHORTEST:
            return None
        key = scope, query.block_length, query.last_block % query.block_length
        return _Start(key, self._denoiser.marks(query), min(query.rows, default=0), query.block_length)

    def _should_wait(self, start: _Start | None, earlier: Sequence[_Start | None]) -> bool:
        if not start:
            return False
        alike = (other.marks for other in earlier if other and other.key == start.key)
        shared = max((shared_length(marks, start.marks, start.block_length) for marks in alike), default=0)
        if shared < _WORTH_A_PASS:
            return False
        match = self._prefixes.find(*start)
        return shared >= (match.length if match else 0) + _WORTH_A_PASS

    def _answer(self, asked: Sequence[tuple[Query, _Start | None]]) -> Iterator[Tensor]:
        matches: list[Match | None] = [start and self._prefixes.find(*start) for _, start in asked]
        queries = [
            self._denoiser.restore(query, match.layers(), match.length) if match else query
            for (query, _), match in zip(asked, matches, strict=True)
        ]
        answers = iter(self._denoiser.predict(queries) if queries else ())
        for (query, start), match in zip(asked, matches, strict=True):
            if start and query.reuse:
                query.reuse.note(match.length if match else 0)
                self._prefixes.keep(start.key, start.marks, self._denoiser.snapshot(query), match)
        return answers
