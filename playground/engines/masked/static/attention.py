"""Attention over the preallocated cache, in which each token sees one stretch of slots.

That covers separate requests, block-causal families and local layers alike. The stretches are data and
not shapes, so one graph serves every mix of requests.
"""

import torch
from torch import Tensor, nn

from playground.devices.triton_support import triton_works
from playground.engines.masked.attention import MOST_PAIRS, attend_in_groups


def pooled_attention(
    pool: tuple[Tensor, Tensor],  # one layer's keys and values, (slots, heads, head size)
    places: Tensor,  # (3, tokens): each one's slot, the first that it sees, and the one after the last
    slots_in_sight: int,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scaling: float,
    reach: int | None,
) -> Tensor:
    slot, first, end = places
    for stored, new in zip(pool, (key, value), strict=True):
        stored.index_put_((slot,), new[0].transpose(0, 1))
    if reach:
        first, end = first.maximum(slot - reach + 1), end.minimum(slot + reach)
    attended: Tensor = torch.ops.playground.attend_to_slots(
        query[0].transpose(0, 1), *pool, first, end, scaling, slots_in_sight
    )
    return attended[None]


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, first: Tensor, end: Tensor, scaling: float, in_sight: int
) -> Tensor:
    if triton_works(query.device):
        from playground.engines.masked.static import triton_attention

        return triton_attention.attend(query, keys, values, first, end, scaling)
    slots, size = torch.arange(in_sight, device=query.device), max(MOST_PAIRS // in_sight, 1)
    attended = query.new_empty(query.shape)
    for rows in (slice(start, start + size) for start in range(0, len(query), size)):
        seen = (first[rows, None] <= slots) & (slots < end[rows, None])
        # A NaN that an earlier run has left would spread through the mask.
        held = (part[:in_sight].where(seen.any(0)[:, None, None], 0) for part in (keys, values))
        own, own_keys, own_values = (part.transpose(0, 1)[None] for part in (query[rows], *held))
        attended[rows] = attend_in_groups(own, own_keys, own_values, seen, scaling)[0].transpose(0, 1)
    return attended


# As an operator, it is left whole by torch.compile.
_OPERATOR = "playground::attend_to_slots"
torch.library.define(_OPERATOR, torch.library.infer_schema(_attend, mutates_args=()))
torch.library.impl(_OPERATOR, "default", _attend)
torch.library.register_fake(_OPERATOR, lambda query, *_: query.new_empty(query.shape))
