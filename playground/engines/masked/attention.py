"""Bidirectional attention over sequences laid end to end, each with its own cache.

Stock decoders are causal unless told otherwise. With this function in their place, requests of any
lengths share one pass without padding, and none can see another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AttentionInterface, PreTrainedConfig

from playground.errors import PlaygroundError
from playground.sampling.denoiser import Query

PACKED = "playground_packed"
MOST_PAIRS = 2**23  # of a position and one that it may see, in one call of attention
# The stock classes that hand their keyword arguments down to the attention function, and whose only
# sense of position is the ids that they are given.
_PACKABLE = frozenset({"llama", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "ministral3", "modernbert"})


def attention_for(config: PreTrainedConfig) -> str | None:
    """None for an encoder that keeps its stock attention."""
    if config.model_type in _PACKABLE:
        return PACKED
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", False):
        message = f"A {config.model_type} decoder cannot be made bidirectional here, and would stay causal."
        raise PlaygroundError(f"{message} Accepted: {', '.join(sorted(_PACKABLE))}.", "model")
    return None


@dataclass
class Segment:
    """One query's share of a pass."""

    columns: slice  # where its window lies in the packed input
    query: Query
    _masks: dict[tuple[int | None, torch.device], Tensor | None] = field(default_factory=dict)

    def remember(self, layer: Any, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of the whole sequence, given those of the window."""
        cache, window, length = self.query.cache, self.query.window, len(self.query.tokens)
        if cache is None:
            return keys, values
        kept = cache.get(layer.layer_idx)  # (keys and values, 1, heads, positions, head size)
        if kept is None or kept.shape[3] != length:
            grown = keys.new_empty(2, *keys.shape[:2], length, keys.shape[3])
            if kept is not None:
                grown[:, :, :, : window.start] = kept[:, :, :, : window.start]
            kept = cache[layer.layer_idx] = grown
        kept[0, :, :, window.start : window.stop] = keys
        kept[1, :, :, window.start : window.stop] = values
        return kept[0], kept[1]

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, scaling: float, reach: int | None
    ) -> Tensor:
        """A long window goes a few rows at a time, since a mask takes memory for each pair of positions."""
        window, length = self.query.window, len(self.query.tokens)
        if len(window) * length <= MOST_PAIRS:
            if (reach, query.device) not in self._masks:
                self._masks[reach, query.device] = self._mask(window, range(length), reach, query.device)
            return attend_in_groups(query, keys, values, self._masks[reach, query.device], scaling)
        attended, size = torch.empty_like(query), max(MOST_PAIRS // length, 1)
        for start in range(0, len(window), size):
            own, rows = slice(start, start + size), window[start : start + size]
            seen = self._in_sight(rows, reach)
            mask, columns = self._mask(rows, seen, reach, query.device), slice(seen.start, seen.stop)
            attended[:, :, own] = attend_in_groups(
                query[:, :, own], keys[:, :, columns], values[:, :, columns], mask, scaling
            )
        return attended

    def _in_sight(self, rows: range, reach: int | None) -> range:
        """A stretch that holds all that these rows may see."""
        query, length = self.query, len(self.query.tokens)
        if query.block_length and rows.stop <= query.last_block:
            return range(min(rows.stop + query.block_length, length))
        return range(max(rows.start - reach, 0), min(rows.stop + reach, length)) if reach else range(length)

    def _mask(self, rows: range, seen: range, reach: int | None, device: torch.device) -> Tensor | None:
        """Which of the positions in sight each row may see, or None for all."""
        query, own = self.query, slice(rows.start - seen.start, rows.stop - seen.start)
        positions = torch.arange(seen.start, seen.stop, device=device)
        if query.block_length and rows.start < query.last_block:
            blocks = (
                (positions - query.last_block).div(query.block_length, rounding_mode="floor").clamp_max(0)
            )
            return blocks <= blocks[own, None]
        if reach and len(seen) > reach:  # a local layer
            return (positions[own, None] - positions).abs() < reach
        return None


def attend_by_segment(
    segments: Sequence[Segment],
    module: nn.Module,
    query: Tensor,  # (1, heads, columns, head size), like key and value
    key: Tensor,
    value: Tensor,
    scaling: float,
    reach: int | None,
) -> Tensor:
    outputs = []
    for segment in segments:
        own = segment.columns
        keys, values = segment.remember(module, key[:, :, own], value[:, :, own])
        outputs.append(segment.attend(query[:, :, own], keys, values, scaling, reach).transpose(1, 2))
    return torch.cat(outputs, dim=1)


def attend_in_groups(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scaling: float
) -> Tensor:
    """Several heads of the query may share one of the keys."""
    sharing = query.shape[1] // keys.shape[1]
    if sharing > 1 and not query.is_cpu:
        # With a mask, or before Ampere, enable_gqa would pick the kernel that stores every score.
        keys, values, sharing = keys.repeat_interleave(sharing, 1), values.repeat_interleave(sharing, 1), 1
    return scaled_dot_product_attention(query, keys, values, mask, scale=scaling, enable_gqa=sharing > 1)


def _packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attend: Callable[..., Tensor],
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """`attend` comes from the denoiser, which knows where each sequence and its cache lie."""
    return attend(module, query, key, value, scaling, sliding_window), None


AttentionInterface.register(PACKED, _packed_attention)
