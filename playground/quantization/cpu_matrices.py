"""The forms that a matrix takes on a CPU. In each, a row's result ignores the other rows."""

import torch
from torch import Tensor

from playground.quantization.cpu_kernels import (
    ZERO,
    RowsKernel,
    WeightsKernel,
    packed_float32,
)
from playground.quantization.matrices import Matrix
from playground.quantization.rotation import rotate
from playground.quantization.rounding import emphasis_of_inputs, fit_levels, nearest_levels

_GROUP = 16
_UNPACKED_AT_ONCE = 2**21  # weights; as bytes they stay in the CPU's cache until they are used
_ROUNDED_AT_ONCE = 2**19
_EACH_BYTE = 0x01010101
_HALVES_OF_A_BYTE = torch.tensor([[0], [4]], dtype=torch.int32, device="cpu")


class PackedMatrix(Matrix):
    """Float32, laid out once for the kernel and not at every call."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._multiply = packed_float32(weight)
        self.bytes_held = weight.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        return self._multiply(inputs)


class RotatedInt8Matrix(Matrix):
    """Int8 weights times int8 inputs.

    A few huge activations would set the scale for all the others. So each token has a scale of its own, and
    two changes to both sides, which leave the product alone, first tame those values: the inputs that
    are likely to hold them shrink while their weights grow, and a Hadamard rotation spreads them out.
    """

    def __init__(self, weight: Tensor, kernel: WeightsKernel) -> None:
        super().__init__()
        self._emphasis = emphasis_of_inputs(weight)
        parts = [_signed_codes(rotate(rows * self._emphasis)) for rows in _slices(weight, _ROUNDED_AT_ONCE)]
        codes, scales = map(torch.cat, zip(*parts, strict=True))
        self._multiply = kernel(codes, scales.flatten())
        self.bytes_held = codes.nbytes + scales.nbytes + self._emphasis.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        rows = rotate(inputs / self._emphasis)
        steps = _steps(rows)
        product = self._multiply(rows.div_(steps)).mul_(steps)
        return product.view(*inputs.shape[:-1], product.shape[1]).to(inputs.dtype)


class RotatedInt4Matrix(Matrix):
    """Four-bit weights that unpack to bytes, and are then multiplied as in RotatedInt8Matrix.

    A byte is code * spacing + lowest, where the last two are whole numbers, one of each for 16 inputs. So
    a few int32 operations unpack four weights at a time, and no float is made.
    """

    def __init__(self, weight: Tensor, kernel: RowsKernel) -> None:
        super().__init__()
        self._kernel, self._emphasis = kernel, emphasis_of_inputs(weight)
        parts = [_four_bits(rotate(rows * self._emphasis)) for rows in _slices(weight, _ROUNDED_AT_ONCE)]
        words, spacing, lowest, self._scales = map(torch.cat, zip(*parts, strict=True))
        self._tile_rows = rows = _rows_in(weight, _UNPACKED_AT_ONCE)
        self._tiles = list(zip(words.split(rows), spacing.split(rows), lowest.split(rows), strict=True))
        self.bytes_held = sum(part.nbytes for part in (words, spacing, lowest, self._scales, self._emphasis))

    def forward(self, inputs: Tensor) -> Tensor:
        shape = (*inputs.shape[:-1], len(self._scales))
        if not inputs.numel():
            return inputs.new_empty(shape)
        rows = rotate(inputs / self._emphasis)
        codes, steps = _signed_codes(_in_unpacked_order(rows))
        multiply, surplus = self._kernel(codes), ZERO * codes.sum(1, dtype=torch.int32)
        product = steps.new_empty(len(codes), len(self._scales))
        for tile, place in zip(self._tiles, product.split(self._tile_rows, dim=1), strict=True):
            place.copy_(multiply(_unpack(*tile)).sub_(surplus).T)
        return product.mul_(self._scales.T).mul_(steps).view(shape).to(inputs.dtype)


def _four_bits(weight: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Words of eight codes, each group's spacing and lowest byte, and each row's scale."""
    scales = _steps(weight)
    groups = (weight / scales + ZERO).unflatten(1, (-1, _GROUP)).mT.contiguous()
    spacing, lowest = fit_levels(groups, groups.new_ones(1, _GROUP, 1), dim=1)
    middle = lowest + 7.5 * spacing
    spacing = spacing.round_().clamp_(1, 255 // 15)
    codes = nearest_levels(groups, spacing, middle - 7.5 * spacing)
    lowest = (groups - codes * spacing).mean(1, keepdim=True).round_().clamp_min_(0)
    lowest = lowest.minimum(255 - 15 * spacing)  # a larger byte would carry into its neighbour
    codes = nearest_levels(groups, spacing, lowest).to(torch.uint8)
    low, high = _in_unpacked_order(codes.mT.flatten(1)).chunk(2, dim=1)
    words = (low | high << 4).view(torch.int32)[:, None]
    return words, spacing.to(torch.uint8), lowest.to(torch.uint8), scales


def _unpack(words: Tensor, spacing: Tensor, lowest: Tensor) -> Tensor:
    codes = (words >> _HALVES_OF_A_BYTE).bitwise_and_(15 * _EACH_BYTE).view(len(words), _GROUP // 4, -1)
    torch.addcmul(lowest.int().mul_(_EACH_BYTE), codes, spacing.int(), out=codes)
    return codes.flatten(1).view(torch.uint8)


def _in_unpacked_order(rows: Tensor) -> Tensor:
    """The first four inputs of every group, then the next four, so that unpacking runs along the groups."""
    return torch.unflatten(rows, 1, (-1, _GROUP // 4, 4)).transpose(1, 2).flatten(1)


def _signed_codes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With each row's step. The sum of two neighbours fits in int8 too, as the kernels need."""
    steps = torch.maximum(_steps(rows), _steps(rows[:, 0::2] + rows[:, 1::2]))
    return rows.div_(steps).round_().to(torch.int8), steps


def _steps(rows: Tensor) -> Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-30).div_(127)


def _slices(weight: Tensor, weights: int) -> tuple[Tensor, ...]:
    return torch.split(weight, _rows_in(weight, weights))


def _rows_in(weight: Tensor, weights: int) -> int:
    return max(weights // weight.shape[1], 1)
