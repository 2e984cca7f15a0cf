"""The CPU operators that torch does not promise. Each is tried before use, and the best that works is picked.

Without VNNI, a CPU adds the products of two neighbouring inputs in 16 bits. So in every signed operand here,
the sum of each such pair must fit in int8 too.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

ZERO = 128  # the unsigned code that stands for 0

Product = Callable[[Tensor], Tensor]
# Given int8 weights and each output's scale, it multiplies float32 rows that it rounds to -127 to 127.
WeightsKernel = Callable[[Tensor, Tensor], Product]
# Given int8 rows, it multiplies uint8 weights that were never laid out. The result has a column for each row.
RowsKernel = Callable[[Tensor], Product]

_ABSENT = (AttributeError, RuntimeError, TypeError)


def packed_float32(weight: Tensor) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")


def onednn_weights(codes: Tensor, scales: Tensor) -> Product:
    multiply = _onednn(codes, scales, ZERO)
    return lambda rows: multiply(rows.add_(ZERO + 0.5).to(torch.uint8))  # the half makes truncation round


def fbgemm_weights(codes: Tensor, scales: Tensor) -> Product:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation")  # oneDNN takes over when they go
        zeros = torch.zeros(len(codes), dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(codes, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(weight, None)
    # Unlike linear_dynamic, it takes a fixed scale, so that one row cannot change another's rounding.
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    return lambda rows: multiply(rows, 1.0, ZERO, packed)


def onednn_rows(codes: Tensor) -> Product:
    """The rows take the place of the weights, since laying out a few rows costs little."""
    return _onednn(codes, torch.ones(len(codes), dtype=torch.float32), 0)


def int_mm_rows(codes: Tensor) -> Product:
    return partial(torch._int_mm, mat2=codes.T)


@cache
def packing_works() -> bool:
    return _is_exact(lambda signed, unsigned: packed_float32(signed.float())(unsigned.float()))


@cache
def weights_kernel() -> WeightsKernel | None:
    """Without VNNI, oneDNN lays its weights out again at every call, and fbgemm is much quicker."""

    def product(kernel: WeightsKernel, signed: Tensor, unsigned: Tensor) -> Tensor:
        multiply = kernel(signed, torch.ones(len(signed), dtype=torch.float32))
        return multiply(unsigned.float() - ZERO) + ZERO * signed.sum(1)

    kernels = (fbgemm_weights, onednn_weights) if onednn_lacks_vnni() else (onednn_weights, fbgemm_weights)
    return next((kernel for kernel in kernels if _is_exact(partial(product, kernel))), None)


@cache
def rows_kernel() -> RowsKernel | None:
    """_int_mm is the quicker for few rows, but without AVX-512 VNNI it is a plain loop."""

    def product(kernel: RowsKernel, signed: Tensor, unsigned: Tensor) -> Tensor:
        return kernel(signed)(unsigned)

    has_vnni = getattr(torch.cpu, "_is_vnni_supported", bool)() and not onednn_lacks_vnni()
    kernels = (int_mm_rows, onednn_rows) if has_vnni else (onednn_rows,)
    return next((kernel for kernel in kernels if _is_exact(partial(product, kernel))), None)


def onednn_lacks_vnni() -> bool:
    """Told by whether sums overflow 16 bits, since the CPU's flags do not show ONEDNN_MAX_CPU_ISA."""
    return not _is_exact(lambda signed, unsigned: onednn_rows(signed)(unsigned), pairs=[127, 127])


def _onednn(codes: Tensor, scales: Tensor, zero: int) -> Product:
    packed, zeros = torch.ops.onednn.qlinear_prepack(codes, None), torch.zeros(1, dtype=torch.long)
    return lambda unsigned: torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, zero, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _is_exact(product: Callable[[Tensor, Tensor], Tensor], pairs: list[int] | None = None) -> bool:
    """On the operands that come closest to overflowing."""
    worst = [[64, 63, 63, 64], [127, 0, 127, 0], [127, 0, 0, 127], [127, -127, 127, -127]]
    signed = torch.tensor([pairs * 2] * 4 if pairs else worst)
    signed = torch.cat([signed, -signed]).repeat(4, 16)
    unsigned = ZERO + 127 * signed[:8].sign()
    try:
        result = product(signed.to(torch.int8), unsigned.to(torch.uint8))
    except _ABSENT:
        return False
    return torch.equal(result.long(), unsigned @ signed.T)
