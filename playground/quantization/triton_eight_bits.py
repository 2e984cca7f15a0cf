"""A product with eight bits on both sides, for passes that are long enough to wait for arithmetic.

The product itself is cuBLAS's, which is tuned for every card. Triton only rounds and scales around it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048


def multiply(inputs: Tensor, codes: Tensor, scales: Tensor, largest_code: int) -> Tensor:
    """Each row of the inputs gets a step of its own, and the type of `codes`."""
    (rows, width), outputs = inputs.shape, len(codes)
    rounded, steps = codes.new_empty(rows, width), scales.new_empty(rows)
    _round_rows[(rows,)](inputs.contiguous(), rounded, steps, width, largest_code, _TILE)
    if codes.dtype == torch.int8:
        sums = torch._int_mm(rounded, codes.T)
    else:
        one = scales.new_ones(())
        sums = torch._scaled_mm(rounded, codes.T, one, one, out_dtype=torch.float32)
    product = inputs.new_empty(rows, outputs)
    _scale_sums[rows, triton.cdiv(outputs, _TILE)](sums, steps, scales, product, outputs, _TILE)
    return product


@triton.jit
def _round_rows(
    inputs: tl.tensor, rounded: tl.tensor, steps: tl.tensor,
    WIDTH: tl.constexpr, LARGEST: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    sizes = tl.full((TILE,), 1e-30, tl.float32)
    for start in range(0, WIDTH, TILE):
        column = start + tl.arange(0, TILE)
        sizes = tl.maximum(
            sizes, tl.load(inputs + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32).abs()
        )
    step = tl.max(sizes) / LARGEST
    tl.store(steps + row, step)
    for start in range(0, WIDTH, TILE):
        column = start + tl.arange(0, TILE)
        values = tl.load(inputs + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32) / step
        if rounded.dtype.element_ty == tl.int8:
            values = tl.floor(values + 0.5)  # the cast would cut towards zero
        tl.store(rounded + row * WIDTH + column, values.to(rounded.dtype.element_ty), column < WIDTH)


@triton.jit
def _scale_sums(
    sums: tl.tensor, steps: tl.tensor, scales: tl.tensor, product: tl.tensor,
    OUTPUTS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    output = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = output < OUTPUTS
    values = tl.load(sums + row * OUTPUTS + output, inside).to(tl.float32)
    tl.store(
        product + row * OUTPUTS + output,
        values * tl.load(scales + output, inside) * tl.load(steps + row),
        inside,
    )
