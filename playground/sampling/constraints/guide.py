"""Keeps a canvas completable: whatever is written, its holes can still be filled to make a match."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from playground.errors import PlaygroundError
from playground.sampling.constraints.automaton import Automaton, Flags, Tokens

_BYTES_A_TOKEN = 16  # no more forced text is read than could fit


@dataclass(frozen=True)
class Guide:
    automaton: Automaton
    tokenize: Callable[[bytes], list[int]]  # the tokens that usually spell a text, or its start

    def can_complete(self, tokens: Tokens) -> bool:
        first, state = self._first_hole(tokens, len(tokens))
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
                yield position, automaton.allowed(states, viable)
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
        written = next((p + 1 for p in reversed(range(last, len(tokens))) if tokens[p] is not None), last)
        viable = self.automaton.viable_before(len(tokens) - written)
        for position in reversed(range(last, written)):
            viable = self.automaton.backward(viable, tokens[position])
        found = [viable]
        for position in reversed(range(first, last)):
            found.append(self.automaton.backward(found[-1], tokens[position]))
        return found[::-1]
