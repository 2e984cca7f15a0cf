"""Triton kernels that read a block's logits once, for the best token, the draw, the entropy and the softmax.

The first sums up each tile of a row, and leaves its weights in place of its logits. The second joins a row's
tiles, and draws from the one tile that the random number falls into. The third makes probabilities of the
weights.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 4096


def temper(logits: Tensor, cap: float, temperature: float, uniform: Tensor | None) -> Tensor:
    """The (6, positions) proposals. The uncapped logits become probabilities, in their own type."""
    rows, width = logits.shape
    tile = min(_TILE, triton.next_power_of_2(width))
    tiles = triton.cdiv(width, tile)
    sums, proposals = (
        logits.new_empty(shape, dtype=torch.float32) for shape in ((rows, 4, tiles), (6, rows))
    )
    with torch.cuda.device_of(logits):
        _sum_tiles[rows, tiles](logits, sums, cap, temperature, width, tile, tiles, num_warps=8)
        _join_tiles[(rows,)](
            logits,
            sums,
            uniform,
            proposals,
            rows,
            width,
            tile,
            tiles,
            triton.next_power_of_2(tiles),
            num_warps=8,
        )
        _normalise[rows, tiles](logits, sums, width, tile, tiles, num_warps=8)
    return proposals


@triton.jit
def _sum_tiles(
    logits: tl.tensor, sums: tl.tensor, cap: tl.tensor, temperature: tl.tensor,
    WIDTH: tl.constexpr, TILE: tl.constexpr, TILES: tl.constexpr,
) -> None:  # fmt: skip
    row, token = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    raw = tl.load(logits + row * WIDTH + token, token < WIDTH, 0.0).to(tl.float32)
    tanh = 1 - 2 / (tl.exp(2 * raw / cap) + 1)
    tempered = tl.where(token < WIDTH, tanh * (cap / temperature), -1e30)
    highest = tl.max(tempered)
    weights = tl.exp(tempered - highest)
    tl.store(logits + row * WIDTH + token, weights, token < WIDTH)
    own = sums + row * 4 * TILES + tl.program_id(1)
    tl.store(own, highest)
    tl.store(own + TILES, tl.sum(weights))
    tl.store(own + 2 * TILES, tl.sum(weights * (tempered - highest)))
    tl.store(own + 3 * TILES, tl.min(tl.where(tempered == highest, token, WIDTH - 1)).to(tl.float32))


@triton.jit(do_not_specialize=["rows"])
def _join_tiles(
    weights: tl.tensor, sums: tl.tensor, uniform: tl.tensor, proposals: tl.tensor, rows: tl.tensor,
    WIDTH: tl.constexpr, TILE: tl.constexpr, TILES: tl.constexpr, ROOM: tl.constexpr,
) -> None:  # fmt: skip
    row, tile = tl.program_id(0).to(tl.int64), tl.arange(0, ROOM)
    own, inside = sums + row * 4 * TILES + tile, tile < TILES
    highest, mass = tl.load(own, inside, -1e30), tl.load(own + TILES, inside, 0.0)
    below = highest - tl.max(highest)
    fading = tl.exp(below)
    total = tl.sum(mass * fading)
    entropy = tl.log(total) - tl.sum(fading * (tl.load(own + 2 * TILES, inside, 0.0) + mass * below)) / total
    best = tl.min(tl.where(below == 0, tl.load(own + 3 * TILES, inside, 0.0), WIDTH - 1.0))
    factors = fading / total
    tl.store(own + 2 * TILES, factors, inside)

    token, confidence = best, 1 / total
    if uniform is not None:
        shares = mass * factors
        chosen, within = _falls_into(shares, 1 - tl.load(uniform + row), ROOM)
        column = tl.arange(0, TILE)
        held = tl.load(weights + row * WIDTH + chosen * TILE + column, chosen * TILE + column < WIDTH, 0.0)
        drawn, _ = _falls_into(held.to(tl.float32), within, TILE)
        token = (chosen * TILE + drawn).to(tl.float32)
        factor = tl.sum(tl.where(tile == chosen, factors, 0.0))
        confidence = tl.sum(tl.where(column == drawn, held.to(tl.float32), 0.0)) * factor
    tl.store(proposals + row, token)
    tl.store(proposals + rows + row, confidence)
    tl.store(proposals + 2 * rows + row, best)
    tl.store(proposals + 3 * rows + row, 1 / total)
    tl.store(proposals + 4 * rows + row, 0.0)
    tl.store(proposals + 5 * rows + row, entropy)


@triton.jit
def _falls_into(masses: tl.tensor, share: tl.tensor, COUNT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The entry in which this share of the mass lies, and how far into it. That entry is never empty."""
    index, cumulative = tl.arange(0, COUNT), tl.cumsum(masses, 0)
    target = share * tl.sum(masses)
    last = tl.max(tl.where(masses > 0, index, 0))
    found = tl.min(tl.where((cumulative >= target) & (masses > 0), index, last))
    own = tl.sum(tl.where(index == found, masses, 0.0))
    return found, 1 - (tl.sum(tl.where(index == found, cumulative, 0.0)) - target) / own


@triton.jit
def _normalise(
    weights: tl.tensor, sums: tl.tensor, WIDTH: tl.constexpr, TILE: tl.constexpr, TILES: tl.constexpr
) -> None:
    row, token = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    factor = tl.load(sums + (row * 4 + 2) * TILES + tl.program_id(1))
    place = weights + row * WIDTH + token
    tl.store(place, tl.load(place, token < WIDTH).to(tl.float32) * factor, token < WIDTH)
