"""What a rule is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from playground.frames import Rule
from playground.settings.text import TextSettings

if TYPE_CHECKING:  # so that `import playground` does without numpy
    import numpy as np

    ByPosition = Mapping[int, np.float32]

HISTORY_STEPS = 64  # all steps of a long block would take memory with the square of its length


class StepRandom(Random):
    """Decided by the run's seed and the step alone. `random[position]` is uniform from 0 to 1."""

    def __init__(self, seed: str = "", by_position: ByPosition | None = None) -> None:
        super().__init__(seed)
        self._by_position = by_position or {}

    def __getitem__(self, position: int) -> np.float32:
        return self._by_position[position]

    get = __getitem__  # for `key=step.random.get`, as with the step's mappings


@dataclass(frozen=True)
class Decision:
    """What the rules of one step have decided between them."""

    chosen: dict[int, Rule] = field(default_factory=dict)  # each with the first rule that asked for it
    remasked: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    """Positions count from the canvas's start. Each mapping covers the masks and the revisable tokens."""

    index: int  # 0 at first
    masks: list[int]  # of the block in progress
    revisable: Mapping[int, int]  # the block's tokens that may still be changed or masked again
    quota: int
    proposal: Mapping[int, int]
    confidence: ByPosition
    margin: ByPosition
    entropy: ByPosition
    random: StepRandom
    settings: TextSettings
    strict_threshold: bool = False  # the family's trait
    history: Sequence[Step] = ()  # the block's earlier steps, oldest first
    options: Mapping[str, Any] = field(default_factory=dict)
    decision: Decision = field(default_factory=Decision)  # so far; in the history, the whole step's


class Choice(NamedTuple):
    """Masks that take their proposals, and tokens that become masks again."""

    commit: Iterable[int] = ()
    remask: Iterable[int] = ()
