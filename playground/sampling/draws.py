"""The randomness of a sampler whose noise is random tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from playground.sampling.propose import argmax, invert_cumulative
from playground.sampling.upload import OnDevice, Upload
from playground.settings.text import TextSettings

# From (positions, vocabulary) probabilities to a column of tokens.
Draw = Callable[[Tensor], Tensor]

_DRAW_STREAM, _NOISE_STREAM = 0, 3


@dataclass(frozen=True)
class InverseDraw:
    uniform: OnDevice  # a number for each position

    def __call__(self, probabilities: Tensor) -> Tensor:
        return invert_cumulative(probabilities, self.uniform(probabilities.device))


class Draws(Protocol):
    """Each pass asks for its noise first. Asking again before `note_pass` gives the same numbers."""

    def noise(self, step: int) -> list[int]:
        """A random token for each position of the block."""

    def drawer(self, step: int, upload: Upload) -> Draw: ...

    def note_pass(self, ended_its_block: bool) -> None:
        """A pass has been taken, or skipped by a fork."""


class PositionDraws:
    """They depend on the seed, the step and the position alone, and take one number a position."""

    def __init__(self, settings: TextSettings, vocabulary_size: int) -> None:
        self._seed, self._size, self._vocabulary_size = settings.seed, settings.block_length, vocabulary_size

    def noise(self, step: int) -> list[int]:
        generator = np.random.default_rng([step, _NOISE_STREAM, self._seed])
        return [int(token) for token in generator.integers(self._vocabulary_size, size=self._size)]

    def drawer(self, step: int, upload: Upload) -> Draw:
        generator = np.random.default_rng([step, _DRAW_STREAM, self._seed])
        return InverseDraw(upload.floats(generator.random(self._size, dtype=np.float32)))

    def note_pass(self, ended_its_block: bool) -> None:
        pass


class SequentialDraws:
    """The numbers of transformers' `generate` on a CPU, which takes them all from one generator.

    How many a pass takes does not depend on the model, so a fork catches up by drawing those that it skipped.
    """

    def __init__(self, settings: TextSettings, vocabulary_size: int) -> None:
        self._shape, self._is_greedy = (settings.block_length, vocabulary_size), settings.temperature == 0
        self._generator = torch.Generator().manual_seed(settings.seed)
        self._ended: list[bool] = []  # for each pass so far, whether it ended its block
        self._states = {0: self._generator.get_state()}  # by the number of passes before them

    def noise(self, step: int) -> list[int]:
        now = len(self._ended)
        known = max(passes for passes in self._states if passes <= now)
        self._generator.set_state(self._states[known])
        self._states = {known: self._states[known]}
        for skipped in range(known, now):
            self._noise_of(skipped)
            if not self._is_greedy:
                self._waiting_times()
        noise = self._noise_of(now)
        if self._is_greedy:
            self._states[now + 1] = self._generator.get_state()
        return noise

    def drawer(self, step: int, upload: Upload) -> Draw:
        def draw(probabilities: Tensor) -> Tensor:
            """As torch.multinomial does it."""
            times = self._waiting_times()
            self._states[len(self._ended) + 1] = self._generator.get_state()
            return argmax(torch.div(probabilities, times, out=times))

        return draw

    def note_pass(self, ended_its_block: bool) -> None:
        self._ended.append(ended_its_block)

    def _noise_of(self, number: int) -> list[int]:
        size, vocabulary_size = self._shape
        # After a block's last pass, the library draws noise that it never uses.
        for _ in range(2 if number and self._ended[number - 1] else 1):
            tokens = torch.randint(vocabulary_size, (size,), generator=self._generator)
        return tokens.tolist()

    def _waiting_times(self) -> Tensor:
        return torch.empty(self._shape, dtype=torch.float32).exponential_(generator=self._generator)
