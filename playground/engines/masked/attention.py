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

from playground.sampling.denoiser import Query

PACKED = "playground_packed"
# The stock classes that hand their keyword arguments down to the attention function, and whose only
# sense of position is the ids that they are given.
_PACKABLE = frozenset({"llama", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "modernbert"})


def attention_for(config: PreTrainedConfig) -> str | None:
    return PACKED if config.model_type in _PACKABLE else None


@dataclass
class Segment:
    """One query's share of a pass."""

    columns: slice  # where its window lies in the packed input
    query: Query
    _masks: dict[tuple[int | None, torch.device], Tensor | None] = field(default_factory=dict)

    def remember(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of the whole sequence, given those of the window."""
        cache, window, length = self.query.cache, self.query.window, len(self.query.tokens)
        if cache is None:
            return keys, values
        kept = cache.get(id(layer))  # (keys and values, 1, heads, positions, head size)
        if kept is None or kept.shape[3] != length:
            grown = keys.new_empty(2, *keys.shape[:2], length, keys.shape[3])
            if kept is not None:
                grown[:, :, :, : window.start] = kept[:, :, :, : window.start]
            kept = cache[id(layer)] = grown
        kept[0, :, :, window.start : window.stop] = keys
        kept[1, :, :, window.start : window.stop] = values
        return kept[0], kept[1]

    def mask(self, reach: int | None, device: torch.device) -> Tensor | None:
        """Which positions each one in the window may see, or None for all."""
        if (reach, device) not in self._masks:
            self._masks[reach, device] = self._build_mask(reach, device)
        return self._masks[reach, device]

    def _build_mask(self, reach: int | None, device: torch.device) -> Tensor | None:
        query = self.query
        window, seen = (
            slice(query.window.start, query.window.stop),
            torch.arange(len(query.tokens), device=device),
        )
        if query.block_length and window.start < query.last_block:
            blocks = (seen - query.last_block).div(query.block_length, rounding_mode="floor")
            return blocks <= blocks[window, None]
        if reach and len(seen) > reach:  # a local layer
            return (seen[window, None] - seen).abs() < reach
        return None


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
