"""A Triton kernel for attention in which each token sees its own stretch of the cache."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_NO_SLOT = tl.constexpr(2**30)
_MANY_TOKENS = 256  # from here on, large tiles still give each multiprocessor work
_LARGE_HEAD = 128  # beyond this, a large tile's sums do not fit in registers


def attend(query: Tensor, keys: Tensor, values: Tensor, first: Tensor, end: Tensor, scaling: float) -> Tensor:
    """The query is (tokens, heads, head size), as is the result."""
    tokens, heads, size = query.shape
    query = query if query.stride(2) == 1 else query.contiguous()
    attended = query.new_empty(query.shape)
    tile_tokens = 16 if tokens <= _MANY_TOKENS or size > _LARGE_HEAD else 64
    # The keys and values of two stages must fit the 99 kB of shared memory that every card has.
    tile_slots = max(16, min(64, 2**14 // (triton.next_power_of_2(size) * query.element_size())))
    with torch.cuda.device_of(query):
        _attend[triton.cdiv(tokens, tile_tokens), heads](
            query, keys, values, first, end, attended, tokens, query.stride(0), query.stride(1), scaling,
            heads, keys.shape[1], size, max(16, triton.next_power_of_2(size)), tile_tokens, tile_slots,
            num_warps=4, num_stages=2,
        )  # fmt: skip
    return attended


@triton.jit(do_not_specialize=["tokens"], do_not_specialize_on_alignment=["firsts", "ends"])
def _attend(
    query: tl.tensor, keys: tl.tensor, values: tl.tensor, firsts: tl.tensor, ends: tl.tensor,
    attended: tl.tensor, tokens: tl.tensor, token_stride: tl.tensor, head_stride: tl.tensor,
    scaling: tl.tensor, HEADS: tl.constexpr, KEY_HEADS: tl.constexpr, SIZE: tl.constexpr,
    ROOM: tl.constexpr, TILE_TOKENS: tl.constexpr, TILE_SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    token, head = tl.program_id(0) * TILE_TOKENS + tl.arange(0, TILE_TOKENS), tl.program_id(1)
    channel = tl.arange(0, ROOM)[None, :]
    present = (token[:, None] < tokens) & (channel < SIZE)
    asked = tl.load(query + token[:, None] * token_stride + head * head_stride + channel, present, 0.0)
    first = tl.load(firsts + token, token < tokens, 0).to(tl.int32)
    end = tl.load(ends + token, token < tokens, 0).to(tl.int32)

    # The softmax is taken on the way, so that the scores are never stored.
    highest = tl.full((TILE_TOKENS,), -1e30, tl.float32)
    mass = tl.zeros((TILE_TOKENS,), tl.float32)
    total = tl.zeros((TILE_TOKENS, ROOM), tl.float32)
    start = tl.min(tl.where(end > 0, first, _NO_SLOT))
    while start < _NO_SLOT:  # once for each request in the tile, skipping the slots between them
        stop = tl.max(tl.where(first <= start, end, 0))
        for offset in range(start, stop, TILE_SLOTS):
            slot = offset + tl.arange(0, TILE_SLOTS)
            place = (slot[:, None] * KEY_HEADS + head // (HEADS // KEY_HEADS)) * SIZE + channel
            stored = (slot[:, None] < stop) & (channel < SIZE)
            scores = tl.dot(asked, tl.load(keys + place, stored, 0.0).T, input_precision="ieee") * scaling
            seen = (first[:, None] <= slot[None, :]) & (slot[None, :] < tl.minimum(end, stop)[:, None])
            scores = tl.where(seen, scores, -float("inf"))
            higher = tl.maximum(highest, tl.max(scores, 1))
            weights, fading = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
            held = tl.load(values + place, stored, 0.0)
            total = tl.dot(weights.to(held.dtype), held, total * fading[:, None], input_precision="ieee")
            highest, mass = higher, mass * fading + tl.sum(weights, 1)
        start = tl.min(tl.where(end > stop, tl.maximum(first, stop), _NO_SLOT))
    place = (token[:, None] * HEADS + head) * SIZE + channel
    tl.store(attended + place, total / tl.maximum(mass, 1e-30)[:, None], present)
