"""Matrices on oneDNN's CPU kernels. torch does not promise these operators, so each is tried before use."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from playground.engines.loading.quantization.matrices import Matrix

ROTATION_BLOCK = 32
_ZERO = 128  # the kernel takes its inputs unsigned


class PackedMatrix(Matrix):
    """Float32, laid out once for the kernel and not at every call. A row's result ignores the other rows."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
        self.bytes_held = weight.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._packed, None, "none", [], "")
        return product


class RotatedInt8Matrix(Matrix):
    """Int8 weights times int8 inputs.

    A few huge activations would set the scale for all the others. So each token has a scale of its own, and
    a Hadamard rotation of both sides, which leaves the product alone, first spreads those values out.
    """

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        rotated = _rotate(weight.float())
        # Without VNNI, a CPU adds two neighbours' products in 16 bits, so their sum must fit in int8 too.
        pairs = rotated[:, 0::2] + rotated[:, 1::2]
        self._scales = torch.maximum(rotated.abs().amax(1), pairs.abs_().amax(1)).clamp_min_(1e-30) / 127
        codes = rotated.div_(self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._zero_points = torch.zeros(1, dtype=torch.long)
        self._offset = torch.tensor(_ZERO + 0.5, dtype=torch.float32)  # the half makes truncation round
        self.bytes_held = codes.nbytes + self._scales.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = _rotate(inputs.float())
        step = rotated.abs().amax(-1, keepdim=True).clamp_min_(1e-30).div_(127)
        codes = torch.addcdiv(self._offset, rotated, step).to(torch.uint8)
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, _ZERO, self._packed, self._scales, self._zero_points,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return product.mul_(step).to(inputs.dtype)


@cache
def packing_works() -> bool:
    return _multiplies_exactly(PackedMatrix)


@cache
def int8_works() -> bool:
    return _multiplies_exactly(RotatedInt8Matrix)


def _multiplies_exactly(form: Callable[[Tensor], Matrix]) -> bool:
    """Once rotated, these operands lose nothing to rounding, and are the worst cases for saturation."""
    rows = torch.tensor([[64, 63, 63, 64], [127, 0, 127, 0], [127, 0, 0, 127], [127, -127, 127, -127]])
    rows = torch.cat([rows, -rows]).repeat(4, ROTATION_BLOCK // 2).float() / 127
    weight, inputs = _rotate(rows), _rotate(rows[:8].sign())
    try:
        return torch.allclose(form(weight)(inputs), inputs @ weight.T, atol=1e-3)
    except (AttributeError, RuntimeError):
        return False


def _rotate(values: Tensor) -> Tensor:
    return (values.reshape(-1, ROTATION_BLOCK) @ _hadamard()).view(values.shape)


@cache
def _hadamard() -> Tensor:
    matrix = pair = torch.tensor([[1, 1], [1, -1]], dtype=torch.float32) / 2**0.5
    while len(matrix) < ROTATION_BLOCK:
        matrix = torch.kron(pair, matrix)
    return matrix
