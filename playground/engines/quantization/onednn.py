"""Matrices on oneDNN's CPU kernels. torch does not promise these operators, so each is tried before use."""

from functools import cache

import torch
from torch import Tensor

from playground.engines.quantization.matrices import Matrix

ROTATION_BLOCK = 32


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

    def __init__(self, weight: Tensor, input_levels: int) -> None:
        super().__init__()
        self._input_levels = input_levels
        rotated = _rotate(weight.float())
        self._scales = rotated.abs().amax(1).clamp_min_(1e-30) / 127
        codes = rotated.div_(self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._zero_points = torch.zeros(1, dtype=torch.long)
        self._offset = torch.tensor(
            input_levels + 1.5, dtype=torch.float32
        )  # the half makes truncation round
        self.bytes_held = codes.nbytes + self._scales.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = _rotate(inputs.float())
        step = rotated.abs().amax(-1, keepdim=True).clamp_min_(1e-30).div_(self._input_levels)
        codes = torch.addcdiv(self._offset, rotated, step).to(torch.uint8)
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, self._input_levels + 1, self._packed, self._scales, self._zero_points,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return product.mul_(step).to(inputs.dtype)


@cache
def packing_works() -> bool:
    weight, inputs = _probe()
    try:
        return torch.allclose(PackedMatrix(weight)(inputs), inputs @ weight.T, atol=1e-3)
    except (AttributeError, RuntimeError):
        return False


@cache
def int8_input_levels() -> int | None:
    """127 where the CPU sums int8 products exactly, 63 where it would saturate, None without the kernel."""
    weight, inputs = _probe()
    try:
        for levels in (127, 63):
            if torch.allclose(RotatedInt8Matrix(weight, levels)(inputs), inputs @ weight.T, atol=1e-2):
                return levels
    except (AttributeError, RuntimeError):
        pass
    return None


def _probe() -> tuple[Tensor, Tensor]:
    """Operands that are at full scale everywhere once rotated, which is the worst case for saturation."""
    signs = torch.tensor([[1.0], [-1.0]] * 16, dtype=torch.float32)
    weight = _rotate(signs.expand(-1, 2 * ROTATION_BLOCK))
    return weight, weight[:4].clone()


def _rotate(values: Tensor) -> Tensor:
    return (values.reshape(-1, ROTATION_BLOCK) @ _hadamard()).view(values.shape)


@cache
def _hadamard() -> Tensor:
    matrix = pair = torch.tensor([[1, 1], [1, -1]], dtype=torch.float32) / 2**0.5
    while len(matrix) < ROTATION_BLOCK:
        matrix = torch.kron(pair, matrix)
    return matrix
