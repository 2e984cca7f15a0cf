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
            blocks = (seen - query.last_block).div(query.block_length, rounding_mode="floor").clamp_max(0)
            return blocks <= blocks[window, None]
        if reach and len(seen) > reach:  # a local layer
            return (seen[window, None] - seen).abs() < reach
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
        own, mask = segment.columns, segment.mask(reach, query.device)
        keys, values = segment.remember(module, key[:, :, own], value[:, :, own])
        outputs.append(attend_in_groups(query[:, :, own], keys, values, mask, scaling).transpose(1, 2))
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
