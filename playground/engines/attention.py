"""Bidirectional attention over sequences laid end to end, each with its own cache.

Stock decoders are causal unless told otherwise. With this function in their place, requests of any
lengths share one pass without padding, and none can see another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedConfig

from playground.sampling.denoiser import Cache

PACKED = "playground_packed"
# The stock classes that hand their keyword arguments down to the attention function, and whose only
# sense of position is the ids that they are given.
_PACKABLE = frozenset({"llama", "qwen2", "qwen3", "qwen3_moe", "modernbert"})


def attention_for(config: PreTrainedConfig) -> str | None:
    return PACKED if config.model_type in _PACKABLE else None


@dataclass
class Segment:
    """One sequence's share of a pass."""

    columns: slice  # where it lies in the packed input
    window: range  # the positions of the sequence that those columns hold
    length: int
    cache: Cache | None
    _masks: dict[tuple[int, torch.device], Tensor] = field(default_factory=dict)

    def remember(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of the whole sequence, given those of the window."""
        if self.cache is None:
            return keys, values
        if len(self.window) == self.length:
            # Copied, so that the cache does not pin the other segments' columns.
            dense = torch.contiguous_format
            self.cache[id(layer)] = (keys.clone(memory_format=dense), values.clone(memory_format=dense))
        else:
            for kept, fresh in zip(self.cache[id(layer)], (keys, values), strict=True):
                kept[:, :, self.window.start : self.window.stop] = fresh
        whole: tuple[Tensor, Tensor] = self.cache[id(layer)]
        return whole

    def mask(self, reach: int | None, device: torch.device) -> Tensor | None:
        """In a local layer, a position sees those less than `reach` away."""
        if reach is None or self.length <= reach:
            return None
        if (reach, device) not in self._masks:
            positions = torch.arange(self.length, device=device)
            distance = positions[self.window.start : self.window.stop, None] - positions
            self._masks[reach, device] = distance.abs() < reach
        return self._masks[reach, device]


def packed_attention(
    module: nn.Module,
    query: Tensor,  # (1, heads, columns, head size), like key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    segments: Sequence[Segment],
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    outputs = []
    for segment in segments:
        own = segment.columns
        keys, values = segment.remember(module, key[:, :, own], value[:, :, own])
        attended = scaled_dot_product_attention(
            query[:, :, own],
            keys,
            values,
            attn_mask=segment.mask(sliding_window, query.device),
            scale=scaling,
            enable_gqa=query.shape[1] != key.shape[1],
        )
        outputs.append(attended.transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(PACKED, packed_attention)
