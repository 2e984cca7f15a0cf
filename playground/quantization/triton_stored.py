"""A Triton kernel that multiplies by the planes of a `StoredMatrix`, and widens them only in registers.

Floats of four and eight bits are widened through float16's bits, so no card needs instructions for them.
"""

from collections.abc import Sequence
from math import gcd

import triton
import triton.language as tl
from torch import Tensor

from playground.quantization.triton_products import find_expert

_TILE_OUTPUTS, _TILE_INPUTS = 64, 64


def multiply(
    inputs: Tensor, planes: Sequence[Tensor | None], bits: int, is_float: bool, ends: Tensor | None
) -> Tensor:
    """`ends` has the row after each expert's last."""
    low, _, scales, *_ = planes
    assert low is not None and scales is not None
    (rows, width), outputs, experts = inputs.shape, low.shape[-2], 0 if ends is None else len(ends)
    each, group = rows // max(experts, 1), width // scales.shape[-1]
    tile_rows = 16 if each <= 8 else 32 if each <= 32 or inputs.element_size() > 2 else 64
    row_tiles = triton.cdiv(rows, tile_rows) + experts  # each expert may leave one part empty
    product = inputs.new_empty(rows, outputs)
    _product[(row_tiles * triton.cdiv(outputs, _TILE_OUTPUTS),)](
        inputs.contiguous(), *planes, ends, product, rows, row_tiles, outputs, width, group,
        _TILE_INPUTS if group == width else gcd(group, _TILE_INPUTS), bits, is_float, experts,
        tile_rows, _TILE_OUTPUTS, _TILE_INPUTS, num_warps=4, num_stages=3,
    )  # fmt: skip
    return product


@triton.jit(do_not_specialize=["rows", "row_tiles"])
def _product(
    inputs: tl.tensor, low: tl.tensor, high: tl.tensor, scales: tl.tensor, offsets: tl.tensor,
    factors: tl.tensor, ends: tl.tensor, product: tl.tensor, rows: tl.tensor, row_tiles: tl.tensor,
    OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, GROUP: tl.constexpr, ALIKE: tl.constexpr, BITS: tl.constexpr,
    IS_FLOAT: tl.constexpr, EXPERTS: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:  # fmt: skip
    """ALIKE counts the neighbours in a tile that are sure to share a scale."""
    row_tile = tl.program_id(0) % row_tiles
    expert, first, end = 0, row_tile * TILE_ROWS, rows
    if EXPERTS:
        expert, first, end = find_expert(ends, row_tile, EXPERTS, triton.next_power_of_2(EXPERTS), TILE_ROWS)
        if first >= end:
            return
    row = (first + tl.arange(0, TILE_ROWS)).to(tl.int64)
    output = (tl.program_id(0) // row_tiles * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)).to(tl.int64)
    row_inputs = inputs + tl.minimum(row, end - 1)[None, :] * WIDTH
    read = (expert * OUTPUTS + tl.minimum(output, OUTPUTS - 1))[:, None]
    factor = 1.0 if factors is None else tl.load(factors + read)

    total = tl.zeros((TILE_OUTPUTS, TILE_ROWS), tl.float32)
    for start in range(0, WIDTH, TILE_INPUTS):
        codes = _fields(low, read, start, WIDTH, 8 if BITS == 8 else 4, TILE_OUTPUTS, TILE_INPUTS)
        if high is not None:
            codes |= _fields(high, read, start, WIDTH, BITS - 4, TILE_OUTPUTS, TILE_INPUTS) << 4
        values = _small_float(codes, BITS) if IS_FLOAT else (codes - (1 << (BITS - 1))).to(tl.float32)
        first_input = tl.minimum(start + tl.arange(0, TILE_INPUTS // ALIKE) * ALIKE, WIDTH - 1)
        group = read * (WIDTH // GROUP) + first_input[None, :] // GROUP
        stored = tl.load(scales + group)
        scale = _small_float(stored.to(tl.int32), 8) if stored.dtype.is_int() else stored.to(tl.float32)
        weights = (
            tl.reshape(values, (TILE_OUTPUTS, TILE_INPUTS // ALIKE, ALIKE)) * (scale * factor)[:, :, None]
        )
        if offsets is not None:
            weights -= tl.load(offsets + group).to(tl.float32)[:, :, None]
        column = (start + tl.arange(0, TILE_INPUTS))[:, None]
        given = tl.load(row_inputs + column, column < WIDTH, 0.0)
        left = tl.reshape(weights, (TILE_OUTPUTS, TILE_INPUTS)).to(given.dtype)
        total = tl.dot(left, given, total, input_precision="ieee")
    inside = (row[None, :] < end) & (output[:, None] < OUTPUTS)
    tl.store(product + row[None, :] * OUTPUTS + output[:, None], total, inside)


@triton.jit
def _fields(
    plane: tl.tensor, read: tl.tensor, start: tl.tensor, WIDTH: tl.constexpr, BITS: tl.constexpr,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A tile of a plane, with an int32 for each weight."""
    EACH: tl.constexpr = 8 // BITS
    byte = (start // EACH + tl.arange(0, INPUTS // EACH))[None, :]
    packed = tl.load(plane + read * (WIDTH // EACH) + byte, byte < WIDTH // EACH, 0).to(tl.int32)
    spread = packed[:, :, None] >> (tl.arange(0, EACH) * BITS)[None, None, :]
    return tl.reshape(spread & ((1 << BITS) - 1), (OUTPUTS, INPUTS))


@triton.jit
def _small_float(codes: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    if BITS == 8:
        bits, factor = (codes & 127) << 7 | (codes & 128) << 8, 2.0**8
    else:
        bits, factor = (codes & 7) << 9 | (codes & 8) << 12, 2.0**14
    return bits.to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32) * factor
