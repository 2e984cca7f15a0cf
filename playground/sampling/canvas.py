"""The tokens of one run, and which of them may still change."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from playground.sampling.denoiser import Reuse
from playground.sampling.word_starts import WordStarts

# What a step writes, by position. None masks the position again.
Writes = Mapping[int, int | None]


@dataclass(frozen=True)
class Layout:
    """The sequence that the model sees: opening, prompt, canvas, closing. None is a hole."""

    prompt: list[int]
    canvas: list[int | None]
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    word_starts: WordStarts | None = None
    reuse: Reuse | None = None

    @property
    def offset(self) -> int:
        """Where the canvas starts in the sequence."""
        return len(self.opening) + len(self.prompt)


class Canvas:
    """Positions count from its start. The last block may reach past `length`, and is filled there unseen."""

    def __init__(self, given: list[int | None], overhang: int, mask: int) -> None:
        self.length, self.mask = len(given), mask
        self.given = given + [None] * overhang
        self.tokens = [mask if token is None else token for token in self.given]
        self.noise = [token is None for token in self.given]
        self.final = [token is not None for token in self.given]
        self.uses: Counter[int] = Counter()  # of the generated tokens

    def masks_in(self, span: range) -> list[int]:
        return [position for position in range(max(span.start, 0), span.stop) if self.noise[position]]

    def written(self) -> list[int | None]:
        """The tokens up to `length`, with None for each mask."""
        return [
            None if noise else token
            for token, noise in zip(self.tokens[: self.length], self.noise, strict=False)
        ]

    def is_filled(self, span: range) -> bool:
        """Masks past the end do not count, since they cannot change the answer any more."""
        return not any(self.noise[max(span.start, 0) : min(span.stop, self.length)])

    def drafts_in(self, span: range) -> list[int]:
        """The tokens that have been written and are not final yet."""
        return [p for p in range(max(span.start, 0), span.stop) if not (self.noise[p] or self.final[p])]

    def write(self, writes: Writes) -> None:
        for position, token in writes.items():
            if not self.noise[position]:
                self.uses[self.tokens[position]] -= 1
            if token is not None:
                self.uses[token] += 1
            self._put(position, token)

    def settle(self, positions: Iterable[int]) -> None:
        for position in positions:
            self.final[position] = not self.noise[position]

    def steer(self, writes: Writes) -> None:
        """Unlike a step, this may replace given tokens. What stands afterwards is final."""
        for position, token in writes.items():
            self.given[position] = None
            self._put(position, token)
        self.settle(range(len(self.tokens)))
        generated = (p for p, given in enumerate(self.given) if given is None and not self.noise[p])
        self.uses = Counter(self.tokens[position] for position in generated)

    def _put(self, position: int, token: int | None) -> None:
        self.tokens[position], self.noise[position] = self.mask if token is None else token, token is None
