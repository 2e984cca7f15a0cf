"""A Triton kernel that multiplies by quantized weights, and widens them only in registers.

So a product reads each stored byte once. With few rows, that reading is all that a product costs.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from playground.quantization.rounding import GROUP

_GROUP = tl.constexpr(GROUP)


class Tile(NamedTuple):
    """The work of one program, and how many programs share the sum over the inputs."""

    rows: int
    outputs: int
    inputs: int
    splits: int
    warps: int
    stages: int


def multiply(
    inputs: Tensor, codes: Tensor, scales: Tensor | None, ends: Tensor | None = None, tile: Tile | None = None
) -> Tensor:
    """(rows, inputs) times what `WeightOnlyMatrix` stores. `ends` has the row after each expert's last."""
    (rows, width), (outputs, stored) = inputs.shape, codes.shape[-2:]
    four_bits, experts = codes.dtype == torch.uint8, 0 if ends is None else len(ends)
    tile = tile or _tile_for(rows, width, codes, inputs.dtype)
    parts = inputs.new_empty(tile.splits, rows, outputs, dtype=torch.float32 if tile.splits > 1 else None)
    row_tiles = triton.cdiv(rows, tile.rows) + experts  # each expert may leave one part empty
    _product[row_tiles * triton.cdiv(outputs, tile.outputs), tile.splits](
        inputs.contiguous(), codes, scales, ends, parts, rows, row_tiles, outputs, width, stored, four_bits,
        experts, tile.rows, tile.outputs, tile.inputs, tile.splits,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    if tile.splits == 1:
        return parts[0]
    product = inputs.new_empty(rows, outputs)
    _add_up[(triton.cdiv(product.numel(), 1024),)](parts, product, product.numel(), tile.splits, 1024)
    return product


def widen(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """The whole matrix, padding included, in one pass."""
    (outputs, stored), four_bits = codes.shape, codes.dtype == torch.uint8
    weight = codes.new_empty(outputs, stored * (1 + four_bits), dtype=dtype)
    _widen_all[triton.cdiv(outputs, 16), triton.cdiv(stored, 256)](
        codes, scales, weight, outputs, stored, four_bits, 16, 256
    )
    return weight


def _tile_for(rows: int, width: int, codes: Tensor, dtype: torch.dtype) -> Tile:
    """From a search on an H100, among the tiles that fit the 99 kB of shared memory that every card has."""
    outputs, four_bits = codes.shape[-2], codes.dtype == torch.uint8
    inputs = 128 if codes.element_size() == 1 and not four_bits else 64
    if dtype.itemsize > 2:
        return Tile(32, 64, 32, 1, 4, 2)
    if codes.ndim == 3:
        each = rows // len(codes)
        return Tile(16 if each <= 8 else 32 if each <= 32 else 64, 64, inputs, 1, 4, 3)
    # A matrix with few outputs has too few tiles for the card, unless they share its inputs.
    splits = 1 if width <= 1024 or outputs > 12288 else 2 if outputs > 6144 else 4
    if rows <= 32:
        return Tile(32, 64, inputs, splits, 4, 3) if four_bits else Tile(32, 32, inputs, splits, 2, 3)
    if rows <= 128:
        return Tile(64, 64, inputs, max(splits // 2, 1), 4, 3)
    if rows <= 256 and width >= 8192:
        return Tile(256, 64, 32, splits, 4, 3) if four_bits else Tile(256, 128, 64, splits, 8, 3)
    if rows <= 256 or outputs < 4096:
        return Tile(64, 64, inputs, 1, 4, 3)
    return Tile(256, 64, inputs // 2, 1, 4, 3)


@triton.jit(do_not_specialize=["rows", "row_tiles"])
def _product(
    inputs: tl.tensor, codes: tl.tensor, scales: tl.tensor, ends: tl.tensor, parts: tl.tensor,
    rows: tl.tensor, row_tiles: tl.tensor,
    OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, STORED: tl.constexpr, FOUR_BITS: tl.constexpr,
    EXPERTS: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr, TILE_INPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:  # fmt: skip
    # Programs that read the same weights run side by side, so that all but one find them in the cache.
    row_tile = tl.program_id(0) % row_tiles
    expert, first, end = 0, row_tile * TILE_ROWS, rows
    if EXPERTS:
        expert, first, end = find_expert(ends, row_tile, EXPERTS, triton.next_power_of_2(EXPERTS), TILE_ROWS)
        if first >= end:
            return
    row = (first + tl.arange(0, TILE_ROWS)).to(tl.int64)
    output = (tl.program_id(0) // row_tiles * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)).to(tl.int64)
    row_inputs = inputs + tl.minimum(row, end - 1)[None, :] * WIDTH
    read = expert * OUTPUTS + tl.minimum(output, OUTPUTS - 1)
    dtype = inputs.dtype.element_ty
    whole: tl.constexpr = STORED % (TILE_INPUTS * SPLITS) == 0 and WIDTH % STORED == 0
    steps: tl.constexpr = (STORED + TILE_INPUTS * SPLITS - 1) // (TILE_INPUTS * SPLITS)

    # The weights are the left operand, since only that one can come from registers on Hopper.
    total = tl.zeros((TILE_OUTPUTS, TILE_ROWS), tl.float32)
    for step in range(steps):
        start = (tl.program_id(1) * steps + step) * TILE_INPUTS
        column = start + tl.arange(0, TILE_INPUTS)
        stored = _load(codes + read[:, None] * STORED + column[None, :], column[None, :] < STORED, whole)
        if FOUR_BITS:
            group = start // _GROUP + tl.arange(0, TILE_INPUTS // _GROUP)
            for half in tl.static_range(2):
                at = scales + (read[:, None] * 2 + half) * (STORED // _GROUP) + group[None, :]
                pairs = _load(at, group[None, :] < STORED // _GROUP, whole)
                weights = _widen((stored >> 4 * half) & 15, pairs, TILE_OUTPUTS, TILE_INPUTS)
                place = (half * STORED + column)[:, None]
                values = _load(row_inputs + place, place < WIDTH, whole)
                total = tl.dot(weights.to(dtype), values, total, input_precision="ieee")
        else:
            values = _load(row_inputs + column[:, None], column[:, None] < WIDTH, whole)
            if stored.dtype.is_fp8():
                stored = stored.to(tl.float16).to(tl.float32)  # far quicker than straight to bfloat16
            total = tl.dot(stored.to(dtype), values, total, input_precision="ieee")
    if scales is not None and not FOUR_BITS:
        total *= tl.load(scales + read)[:, None]
    place = (tl.program_id(1) * rows + row[None, :]) * OUTPUTS + output[:, None]
    tl.store(parts + place, total, (row[None, :] < end) & (output[:, None] < OUTPUTS))


@triton.jit
def _widen_all(
    codes: tl.tensor, scales: tl.tensor, weight: tl.tensor, OUTPUTS: tl.constexpr, STORED: tl.constexpr,
    FOUR_BITS: tl.constexpr, TILE_OUTPUTS: tl.constexpr, TILE_INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    output = (tl.program_id(0) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)).to(tl.int64)[:, None]
    column = tl.program_id(1) * TILE_INPUTS + tl.arange(0, TILE_INPUTS)[None, :]
    inside = (output < OUTPUTS) & (column < STORED)
    stored = tl.load(codes + output * STORED + column, inside, 0.0)
    if FOUR_BITS:
        group = tl.program_id(1) * (TILE_INPUTS // _GROUP) + tl.arange(0, TILE_INPUTS // _GROUP)[None, :]
        for half in tl.static_range(2):
            at = scales + (output * 2 + half) * (STORED // _GROUP) + group
            pairs = tl.load(at, (output < OUTPUTS) & (group < STORED // _GROUP), 0)
            values = _widen((stored >> 4 * half) & 15, pairs, TILE_OUTPUTS, TILE_INPUTS)
            tl.store(weight + (output * 2 + half) * STORED + column, values, inside)
    else:
        values = stored.to(tl.float16).to(tl.float32) * tl.load(scales + output, output < OUTPUTS)
        tl.store(weight + output * STORED + column, values, inside)


@triton.jit
def find_expert(
    ends: tl.tensor, row_tile: tl.tensor, EXPERTS: tl.constexpr, ROOM: tl.constexpr, TILE_ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The expert whose rows a tile holds, the tile's first row, and the row after the expert's last."""
    expert = tl.arange(0, ROOM)
    end = tl.load(ends + expert, expert < EXPERTS, 0)
    start = tl.load(ends + expert - 1, (expert > 0) & (expert < EXPERTS), 0)
    tiles = tl.cdiv(end - start, TILE_ROWS)
    within = row_tile - (tl.cumsum(tiles, 0) - tiles)
    found = ((within >= 0) & (within < tiles)).to(tl.int32)
    return tl.sum(found * expert), tl.sum(found * (start + within * TILE_ROWS)), tl.sum(found * end)


@triton.jit
def _load(pointers: tl.tensor, inside: tl.tensor, WHOLE: tl.constexpr) -> tl.tensor:
    return tl.load(pointers) if WHOLE else tl.load(pointers, inside, 0.0)


@triton.jit
def _widen(codes: tl.tensor, pairs: tl.tensor, OUTPUTS: tl.constexpr, INPUTS: tl.constexpr) -> tl.tensor:
    scale = pairs.to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
    centre = (pairs >> 16).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
    # As the last bits of the float 2**23, a code needs no conversion, which is the slowest instruction here.
    centred = (codes.to(tl.int32) | 0x4B000000).to(tl.float32, bitcast=True) - (2.0**23 + 8)
    grouped = tl.reshape(centred, (OUTPUTS, INPUTS // _GROUP, _GROUP))
    return tl.reshape(grouped * scale[:, :, None] + centre[:, :, None], (OUTPUTS, INPUTS))


@triton.jit(do_not_specialize=["count"])
def _add_up(
    parts: tl.tensor, product: tl.tensor, count: tl.tensor, SPLITS: tl.constexpr, TILE: tl.constexpr
) -> None:
    """In a fixed order, which atomic additions would not keep."""
    place = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE,), tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts + split * count + place, place < count)
    tl.store(product + place, total, place < count)
