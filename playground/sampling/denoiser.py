"""What the loop asks of a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from playground.sampling.upload import Upload

# A denoiser's own notes on one sequence, such as each layer's keys and values.
Cache = dict[Any, Any]


class Conditioning(NamedTuple):
    """What the last pass made of each position of the block, for a model that is told so."""

    expected: Tensor  # the mean of the embeddings, by their probabilities
    certain: list[bool]  # where the token that stands there counts instead


@dataclass
class Reuse:
    """Whose earlier prompts a run may begin from, and how many tokens it has had from them."""

    scope: str | None = None
    tokens: int = 0

    def note(self, tokens: int) -> None:
        self.tokens = max(self.tokens, tokens)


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
    pictures: Mapping[str, Tensor] = field(default_factory=dict)  # as the model's processor gives them
    conditioning: Conditioning | None = None
    uncapped: bool = False  # it wants the logits as the output layer gives them, to cap them as it reads them
    reuse: Reuse | None = None


class Denoiser(Protocol):
    @property
    def can_cache(self) -> bool: ...

    def predict(self, queries: Sequence[Query]) -> Iterable[Tensor]:
        """Float32 logits for each query, (rows, vocabulary), which the caller may overwrite."""

    def close(self) -> None: ...
