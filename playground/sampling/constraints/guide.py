"""Keeps a canvas completable: whatever is written, its holes can still be filled to make a match."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from playground.errors import PlaygroundError
from playground.sampling.constraints.automaton import SHORT, Automaton, Flags, Numbers, Tokens

_BYTES_A_TOKEN = 16  # no more forced text is read than could fit


@dataclass(frozen=True)
class Guide:
    """Counting to a large maxLength would take too many states. `most_bytes` keeps such limits instead.

    The match must then end where the canvas reaches that size, with each hole taken for a short token. So a
    short token never takes room away, and a long one is allowed only while there is room to spare.
    """

    automaton: Automaton
    tokenize: Callable[[bytes], list[int]]  # the tokens that usually spell a text, or its start
    most_bytes: int | None = None

    def can_complete(self, tokens: Tokens) -> bool:
        first, state = self._first_hole(tokens, self._end(tokens))
        return bool(self._viable(tokens, first, first)[0][state])

    def check(self, tokens: Tokens) -> None:
        """Refuses a fork's edits if they leave no valid answer."""
        if not self.can_complete(tokens):
            cause = f"With these tokens, no answer fits {self.automaton.setting}"
            raise PlaygroundError(f"{cause}. Pin something else, or remask what follows the pin.", "pin")

    def options(self, tokens: Tokens, positions: Sequence[int]) -> Iterator[tuple[int, Flags]]:
        """The classes allowed at each position, left to right, with all other tokens as they stand.

        The caller may write an allowed token into `tokens` before it asks for the next position.
        """
        if not positions:
            return
        automaton, wanted = self.automaton, set(positions)
        first, state = self._first_hole(tokens, min(wanted))
        states, last = np.array([state]), max(wanted)
        for position, viable in enumerate(self._viable(tokens, first + 1, last + 1), first):
            if position in wanted:
                allowed = automaton.allowed(states, viable)
                if self.most_bytes is not None:
                    needed = self._sizes(tokens[: _after_the_written(tokens, last + 1) + automaton.farthest])
                    allowed &= automaton.class_bytes <= SHORT + max(self.most_bytes - needed.sum(), 0)
                yield position, allowed
            states = automaton.forward(states, tokens[position])
            states = states[viable[states]]

    def forced(self, tokens: Tokens, holes: Collection[int]) -> dict[int, int]:
        """The tokens, in these holes, of the text that must follow what has been written from the start."""
        first, state = self._first_hole(tokens, len(tokens))
        if first not in holes:
            return {}
        text, state = self.automaton.forced_bytes(state, _BYTES_A_TOKEN * (len(holes) + 1))
        spelt = self.tokenize(text) if text else []
        # The last token might join what the model writes next, as a space joins a word.
        spelt = spelt if self.automaton.is_last(state) else spelt[:-1]
        count = next((n for n in range(len(spelt)) if first + n not in holes), len(spelt))
        forced, trial = {}, list(tokens)
        for (position, allowed), token in zip(
            self.options(trial, range(first, first + count)), spelt, strict=False
        ):
            if not self.automaton.admits(allowed, token):
                break
            forced[position] = trial[position] = token
        return forced

    def _first_hole(self, tokens: Tokens, at_most: int) -> tuple[int, int]:
        """The position of the first hole, and the automaton's state there."""
        state = self.automaton.start
        for position, token in enumerate(tokens[:at_most]):
            if token is None:
                return position, state
            state = self.automaton.after(state, token)
        return at_most, state

    def _viable(self, tokens: Tokens, first: int, last: int) -> list[Flags]:
        """Before each position from `first` to `last`, the states from which the rest can be completed."""
        written, end = _after_the_written(tokens, last), self._end(tokens)

        def before(position: int, viable: Flags) -> Flags:
            return viable if position >= end else self.automaton.backward(viable, tokens[position])

        viable = self.automaton.viable_before(max(end - written, 0))
        for position in reversed(range(last, written)):
            viable = before(position, viable)
        found = [viable]
        for position in reversed(range(first, last)):
            found.append(before(position, found[-1]))
        return found[::-1]

    def _end(self, tokens: Tokens) -> int:
        """The position by which the match must be complete."""
        if self.most_bytes is None:
            return len(tokens)
        return int(np.searchsorted(self._sizes(tokens).cumsum(), self.most_bytes, side="right"))

    def _sizes(self, tokens: Tokens) -> Numbers:
        ids = np.array([-1 if token is None else token for token in tokens], int)
        return np.where(ids < 0, SHORT, self.automaton.token_bytes[ids])


def _after_the_written(tokens: Tokens, at_least: int) -> int:
    return next((p + 1 for p in reversed(range(at_least, len(tokens))) if tokens[p] is not None), at_least)
