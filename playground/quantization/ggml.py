"""GGUF's quantized types, whose blocks of bytes are taken apart into the planes of a stored weight."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from playground.quantization.stored import BITS, Kind, Planes, fields, pack

# For each block: a uint8 for each weight, each group's scale, and what each group adds to its lowest code.
Parts = tuple[Tensor, Tensor, Tensor | None]


class BlockType(NamedTuple):
    kind: Kind
    weights: int  # in a block
    size: int  # of a block, in bytes
    group: int
    has_offsets: bool
    take_apart: Callable[[Tensor], Parts]

    def bytes_held(self, weights: int) -> int:
        return weights * BITS[self.kind] // 8 + weights // self.group * (4 if self.has_offsets else 2)

    def planes(self, rows: Tensor) -> Planes:
        """From a matrix's bytes. Nested scales are multiplied out to float16, which keeps 11 bits of them."""
        codes, scales, lowest = self.take_apart(rows.reshape(-1, self.size))
        offsets = None if lowest is None else (-lowest - scales * 2 ** (BITS[self.kind] - 1)).half()
        planes = Planes(*pack(codes.flatten(1), self.kind), scales.half(), offsets, None)
        return planes.map(lambda plane: plane.reshape(len(rows), -1))


def _half(columns: Tensor) -> Tensor:
    return columns.reshape(-1).clone().view(torch.float16).float().view(len(columns), -1)


def _in_runs(columns: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` bytes hold so many weights in their lowest field, as many again in the next, and so on."""
    return fields(columns.unflatten(1, (-1, run)), bits, dim=-2).flatten(1)


def _small_block(blocks: Tensor, bits: int, has_lowest: bool) -> Parts:
    scale, lowest, high, low = blocks.split([2, 2 * has_lowest, 4 * (bits - 4), 16], dim=1)
    codes = _in_runs(low, 4, 16)
    codes = codes | fields(high, 1).flatten(1) << 4 if bits == 5 else codes
    return codes, _half(scale), _half(lowest) if has_lowest else None


def _q8_0(blocks: Tensor) -> Parts:
    return blocks[:, 2:] ^ 128, _half(blocks[:, :2]), None


def _q4_or_5_k(blocks: Tensor) -> Parts:
    units, first, second, rest, high, low = blocks.split([4, 4, 4, 4, blocks.shape[1] - 144, 128], dim=1)
    # Eight scales and eight minima of six bits. The last four of each lend the first four's top bits.
    scales = torch.cat([first & 63, rest & 15 | first >> 6 << 4], dim=1)
    minima = torch.cat([second & 63, rest >> 4 | second >> 6 << 4], dim=1)
    codes, (scale_unit, minimum_unit) = _in_runs(low, 4, 32), _half(units).split(1, dim=1)
    codes = codes | _in_runs(high, 1, 32) << 4 if high.numel() else codes
    return codes, scales * scale_unit, minima * -minimum_unit


def _q6_k(blocks: Tensor) -> Parts:
    low, high, scales, unit = blocks.split([128, 64, 16, 2], dim=1)
    return _in_runs(low, 4, 64) | _in_runs(high, 2, 32) << 4, scales.view(torch.int8) * _half(unit), None


BLOCK_TYPES = {
    "Q4_0": BlockType("int4", 32, 18, 32, False, lambda blocks: _small_block(blocks, 4, False)),
    "Q4_1": BlockType("int4", 32, 20, 32, True, lambda blocks: _small_block(blocks, 4, True)),
    "Q5_0": BlockType("int5", 32, 22, 32, False, lambda blocks: _small_block(blocks, 5, False)),
    "Q5_1": BlockType("int5", 32, 24, 32, True, lambda blocks: _small_block(blocks, 5, True)),
    "Q8_0": BlockType("int8", 32, 34, 32, False, _q8_0),
    "Q4_K": BlockType("int4", 256, 144, 32, True, _q4_or_5_k),
    "Q5_K": BlockType("int5", 256, 176, 32, True, _q4_or_5_k),
    "Q6_K": BlockType("int6", 256, 210, 16, False, _q6_k),
}
