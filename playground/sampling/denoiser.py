"""What the loop asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

# A denoiser's own notes on one sequence, such as each layer's keys and values.
Cache = dict[Any, Any]


@dataclass(frozen=True)
class Query:
    """One sequence for one forward pass."""

    tokens: list[int]
    rows: list[int]  # the positions whose logits are wanted, all inside the window
    window: range  # the positions to compute; what lies outside comes from the cache
    cache: Cache | None = None
    block_length: int | None = None  # for block-causal attention, whose last block starts at `last_block`
    last_block: int = 0


class Denoiser(Protocol):
    @property
    def can_cache(self) -> bool: ...

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        """Float32 logits for each query, (rows, vocabulary), which the caller may overwrite."""

    def close(self) -> None: ...
