"""What the loop asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from playground.sampling.upload import Upload

# A denoiser's own notes on one sequence, such as each layer's keys and values.
Cache = dict[Any, Any]


@dataclass(frozen=True)
class Query:
    """One sequence for one forward pass."""

    tokens: list[int]
    rows: list[int]  # the positions whose logits are wanted, all inside the window
    window: range  # the positions to compute; what lies outside comes from the cache
    cache: Cache | None = None
    # For block-causal attention. The last block is all from `last_block` on, however long that is.
    block_length: int | None = None
    last_block: int = 0
    longest: int = 0  # the length that the sequence will reach, if it is still to grow
    upload: Upload = field(default_factory=Upload)  # the step's one copy to the device, shared by its queries


class Denoiser(Protocol):
    @property
    def can_cache(self) -> bool: ...

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        """Float32 logits for each query, (rows, vocabulary), which the caller may overwrite."""

    def close(self) -> None: ...
