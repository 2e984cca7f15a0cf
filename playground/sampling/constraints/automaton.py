"""A constraint as an automaton over one model's tokens."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from playground.sampling.constraints.compiler import DEAD, START, byte_automaton, too_complex

Flags = NDArray[np.bool_]
Numbers = NDArray[np.integer]
Tokens = Sequence[int | None]  # None is a hole

NEVER = 2**30
SHORT = 8  # bytes. Under a budget, a hole is counted as a token of this size
_MOST_ENTRIES = 40_000_000  # states times classes, at two bytes each


class Spellings:
    """A vocabulary's bytes, laid out to read all tokens at once. None is a token that is never written."""

    def __init__(self, spellings: Sequence[bytes | None]) -> None:
        self.barred = np.array([spelling is None for spelling in spellings])
        self.lengths = np.array([len(spelling or b"") for spelling in spellings])
        self.starts = self.lengths.cumsum() - self.lengths
        self.joined = np.frombuffer(b"".join(filter(None, spellings)), np.uint8)


class Automaton:
    """Tokens that move every state alike form a class, so its tables stay small with any vocabulary.

    Once the match is complete, the first token that cannot extend it ends the answer, and anything may follow
    that. Usually it is a stop token, but a model without stop tokens ends its answer with other text.
    """

    def __init__(self, regex: str, setting: str, spellings: Spellings, is_budgeted: bool = False) -> None:
        """With `is_budgeted`, classes also differ in their size, and only short tokens are counted on."""
        self.setting, table = setting, byte_automaton(regex, setting)
        # Models begin a word with a space, so one is allowed before the answer, and left out of it.
        self.drops_leading_space = not table[START, ord(" ")]
        self.start, self.ended = len(table), len(table) + 1
        self._bytes = np.concatenate([table, table[[START, DEAD]]]).astype(np.uint16)
        self._accepts = self._bytes[:, 0] > 0
        self._accepts[self.ended], self._bytes[:, 0] = True, DEAD
        self._is_last = self._accepts & ~self._bytes.any(1)
        if self.drops_leading_space:
            self._bytes[self.start, ord(" ")] = START

        # The next state by state and class, and the class of each token.
        self._moves, self._class_of = _classes(self._bytes, spellings, setting)
        self._moves[:, 1:][(self._moves[:, 1:] == DEAD) & self._accepts[:, None]] = self.ended
        self.token_bytes, self.class_bytes = spellings.lengths, np.zeros(self._moves.shape[1], int)
        if is_budgeted:
            self._split_classes_by_size()
        self._sources, self._targets = _edges(self._moves[:, self.class_bytes <= SHORT])
        self._distances = self._tokens_to_a_match()
        self.farthest = int(self._distances[self._distances < NEVER].max())  # the most that a match can need
        self._classes_on = cache(partial(_on_device, self._class_of))

    @property
    def shortest(self) -> int:
        """The fewest tokens of an answer, or NEVER."""
        return int(self._distances[self.start])

    def after(self, state: int, token: int) -> int:
        return int(self._moves[state, self._class_of[token]])

    def is_last(self, state: int) -> bool:
        """Whether the match is complete, and nothing can extend it."""
        return bool(self._is_last[state])

    def forced_bytes(self, state: int, most: int) -> tuple[bytes, int]:
        """The text that must come next, and the state after it."""
        state, text = START if state == self.start else state, bytearray()
        while len(text) < most and not self._accepts[state]:
            options = np.flatnonzero(self._bytes[state])
            if len(options) != 1:
                break
            text.append(options[0])
            state = int(self._bytes[state, options[0]])
        return bytes(text), state

    def forward(self, states: Numbers, token: int | None) -> Numbers:
        """The states that these lead to, over a token or a hole."""
        if token is not None:
            return np.unique(self._moves[states, self._class_of[token]])
        here = np.zeros(len(self._moves), bool)
        here[states] = True
        return np.unique(self._targets[here[self._sources]])

    def backward(self, viable: Flags, token: int | None) -> Flags:
        """The states that lead to a viable one, over a token or a hole."""
        if token is not None:
            return viable[self._moves[:, self._class_of[token]]]
        before = np.zeros_like(viable)
        before[self._sources[viable[self._targets]]] = True
        return before

    def viable_before(self, holes: int) -> Flags:
        """The states from which so many holes can complete a match."""
        return self._distances <= holes

    def allowed(self, states: Numbers, viable: Flags) -> Flags:
        """The classes that lead from one of the states to a viable one."""
        return np.asarray(viable[self._moves[states]].any(0))

    def admits(self, allowed: Flags, token: int) -> bool:
        return bool(allowed[self._class_of[token]])

    def restrict(self, logits: Tensor, allowed: Tensor) -> None:
        """Bar the other tokens, in place. `allowed` is (rows, classes)."""
        classes = self._classes_on(logits.device)
        for row, penalties in zip(logits, torch.where(allowed.bool(), 0.0, -torch.inf), strict=True):
            row += penalties.index_select(0, classes)

    def _split_classes_by_size(self) -> None:
        sizes = SHORT * 2 ** np.arange(int(self.token_bytes.max()).bit_length())
        size_of = np.where(self._class_of > 0, np.searchsorted(sizes, self.token_bytes), 0)
        pairs, which = np.unique(np.append(0, self._class_of * len(sizes) + size_of), return_inverse=True)
        self._moves, self.class_bytes = self._moves[:, pairs // len(sizes)], sizes[pairs % len(sizes)]
        self._class_of = which[1:].astype(np.int32)

    def _tokens_to_a_match(self) -> Numbers:
        distances, reached, count = np.where(self._accepts, 0, NEVER), self._accepts, 0
        while reached.any():
            count += 1
            reached = self.backward(reached, None) & (distances == NEVER)
            distances[reached] = count
        return distances


def _classes(table: NDArray[np.uint16], spellings: Spellings, setting: str) -> tuple[Numbers, Numbers]:
    """Groups the tokens by their effect, which is the state that they lead to from each state.

    All tokens are read together, a byte at a time. Class 0 has the barred tokens.
    """
    columns = np.ascontiguousarray(table.T)
    firsts: dict[bytes, int] = {}
    alike = np.array([firsts.setdefault(column.tobytes(), byte) for byte, column in enumerate(columns)])
    effects = [np.zeros(len(table), np.uint16).tobytes(), np.arange(len(table), dtype=np.uint16).tobytes()]
    numbers = {effect: number for number, effect in enumerate(effects)}
    known: dict[int, int] = {}

    def extended(pair: int) -> int:
        if pair not in known:
            effect = columns[pair % 256].take(np.frombuffer(effects[pair // 256], np.uint16)).tobytes()
            known[pair] = numbers.setdefault(effect, len(effects))
            if known[pair] == len(effects):
                effects.append(effect)
            if len(effects) * len(table) > _MOST_ENTRIES:
                raise too_complex(setting)
        return known[pair]

    effect_of = (spellings.lengths > 0).astype(np.int64)
    reading, offset = np.flatnonzero(effect_of), 0
    while len(reading):
        pairs = effect_of[reading] * 256 + alike[spellings.joined[spellings.starts[reading] + offset]]
        distinct, which = np.unique(pairs, return_inverse=True)
        effect_of[reading] = np.array([extended(pair) for pair in distinct.tolist()])[which]
        offset += 1
        reading = reading[(spellings.lengths[reading] > offset) & (effect_of[reading] > 0)]
    used, which = np.unique(effect_of[~spellings.barred], return_inverse=True)
    class_of = np.zeros(len(effect_of), np.int32)
    class_of[~spellings.barred] = which + 1
    return np.stack([np.frombuffer(effects[n], np.uint16) for n in (0, *used)], axis=1), class_of


def _edges(moves: Numbers) -> tuple[Numbers, Numbers]:
    """Each pair of states that some token joins, once."""
    ordered = np.sort(moves, axis=1, kind="stable")
    sources, columns = np.nonzero(ordered[:, 1:] != ordered[:, :-1])  # the first column is dead
    return sources, ordered[sources, columns + 1].astype(np.intp)


def _on_device(array: Numbers, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)
