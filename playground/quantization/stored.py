"""Weights that came quantized in their file. They keep their codes, and are never rounded again.

Every format that is read here has the same meaning: a weight is its code's value times the scale of its
group, times the factor of its row, less the offset of its group. So one layout and one product serve all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from playground.devices.triton_support import failure_in, triton_works
from playground.quantization.matrices import Matrix

# A whole number counts from the middle of its range, so 8 in four bits is 0.
Kind = Literal["int4", "int5", "int6", "int8", "fp4", "fp8"]
BITS: dict[str, int] = {"int4": 4, "int5": 5, "int6": 6, "int8": 8, "fp4": 4, "fp8": 8}
_WIDENED_AT_ONCE = 2**22  # weights


class Planes(NamedTuple):
    """Each has a row for each output, and may have a leading dimension of experts."""

    low: Tensor  # uint8: eight-bit codes, or the low four bits of two neighbours, the first in the low half
    high: Tensor | None  # uint8: the fifth and sixth bits, of eight or four neighbours
    scales: Tensor  # one for each group of inputs: floats, or uint8 that holds float8_e4m3fn
    offsets: Tensor | None
    factors: Tensor | None  # float32, in one column

    def map(self, change: Callable[[Tensor], Tensor]) -> "Planes":
        return Planes(*(None if plane is None else change(plane) for plane in self))  # type: ignore[arg-type]

    @staticmethod
    def join(parts: Sequence["Planes"], how: Callable[[list[Tensor]], Tensor]) -> "Planes":
        alike: Any = zip(*parts, strict=True)
        return Planes(*(None if planes[0] is None else how(list(planes)) for planes in alike))  # type: ignore[arg-type]


@dataclass(frozen=True)
class StoredWeight:
    """A quantized weight that is still in its file."""

    kind: Kind
    shape: torch.Size
    read: Callable[[torch.device], Planes]
    bytes_held: int

    def widened(self, dtype: torch.dtype) -> Tensor:
        """For a weight that no layer multiplies by, such as the embeddings."""
        planes, size = self.read(torch.device("cpu")), max(_WIDENED_AT_ONCE // self.shape[-1], 1)
        rows, whole = planes.map(lambda plane: plane.flatten(0, -2)), torch.empty(self.shape, dtype=dtype)
        for number, part in enumerate(whole.flatten(0, -2).split(size)):
            part.copy_(
                widen(_rows(rows, slice(number * size, (number + 1) * size)), self.kind, torch.float32)
            )
        return whole

    def tensor_split(self, edges: Sequence[int]) -> list["StoredWeight"]:
        """By rows, as a tensor's method does it."""

        def part(start: int, stop: int) -> StoredWeight:
            shape, size = torch.Size([stop - start, self.shape[1]]), self.bytes_held // self.shape[0]
            return StoredWeight(
                self.kind,
                shape,
                lambda to: self.read(to).map(lambda p: p[start:stop].clone()),
                size * shape[0],
            )

        return list(map(part, [0, *edges], [*edges, self.shape[0]]))


def joined(parts: Sequence[StoredWeight], as_experts: bool = False) -> StoredWeight:
    """The rows of one after those of the other, or each as an expert. They must be stored alike."""
    first = parts[0]
    if any(
        (part.kind, part.shape, part.bytes_held) != (first.kind, first.shape, first.bytes_held)
        for part in parts
    ):
        raise ValueError("they are not all stored in the same form")
    *experts, outputs, inputs = first.shape
    shape = [len(parts), outputs, inputs] if as_experts else [*experts, outputs * len(parts), inputs]

    def read(device: torch.device) -> Planes:
        return Planes.join(
            [part.read(device) for part in parts], torch.stack if as_experts else partial(torch.cat, dim=-2)
        )

    return StoredWeight(first.kind, torch.Size(shape), read, first.bytes_held * len(parts))


class StoredMatrix(Matrix):
    """One matrix, or one for each expert. It is called as a `WeightOnlyMatrix` is."""

    def __init__(self, planes: Planes, kind: Kind) -> None:
        super().__init__()
        self.kind = kind
        for name, plane in zip(("codes", *Planes._fields[1:]), planes, strict=True):
            self.register_buffer(name, None if plane is None else plane.contiguous())
        self.bytes_held = sum(plane.nbytes for plane in planes if plane is not None)

    def kernel_failure(self, dtype: torch.dtype) -> str | None:
        card = self.get_buffer("codes").device
        return _kernel_failure(card, dtype, self.kind) if triton_works(card) else None

    def forward(self, inputs: Tensor, ends: Tensor | None = None) -> Tensor:
        planes = self.codes, self.high, self.scales, self.offsets, self.factors
        rows = inputs.reshape(-1, inputs.shape[-1])
        product: Tensor = torch.ops.playground.multiply_stored(rows, *planes, self.kind, ends)
        return product.view(*inputs.shape[:-1], product.shape[1])


def pack(codes: Tensor, kind: Kind) -> tuple[Tensor, Tensor | None]:
    """The low and high planes, from a uint8 for each weight."""
    if BITS[kind] == 8:
        return codes, None
    return _packed(codes & 15, 4), _packed(codes >> 4, BITS[kind] - 4) if BITS[kind] > 4 else None


def fields(packed: Tensor, bits: int, dim: int = -1) -> Tensor:
    """Each byte's fields of so many bits, the lowest first, along a new dimension."""
    return torch.stack([(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], dim)


def widen(planes: Planes, kind: str, dtype: torch.dtype) -> Tensor:
    bits, (codes, high, scales, offsets, factors) = BITS[kind], planes
    codes = codes if bits == 8 else fields(codes, 4).flatten(-2)
    if high is not None:
        codes |= fields(high, bits - 4).flatten(-2) << 4
    if kind.startswith("fp"):
        values = _from_fp8(codes) if kind == "fp8" else _from_fp4(codes)
    else:
        values = codes.float().sub_(2 ** (bits - 1))
    scales = _from_fp8(scales) if scales.dtype == torch.uint8 else scales.float()
    groups: Tensor = values.unflatten(-1, (scales.shape[-1], -1))
    groups.mul_((scales if factors is None else scales * factors)[..., None])
    return (groups if offsets is None else groups.sub_(offsets[..., None].float())).flatten(-2).to(dtype)


def _from_fp8(codes: Tensor) -> Tensor:
    """Through float16's bits, which every device has. Its exponent's bias is 8 greater."""
    bits = codes.to(torch.int16)
    return ((bits & 127) << 7 | (bits & 128) << 8).view(torch.float16).float().mul_(2**8)


def _from_fp4(codes: Tensor) -> Tensor:
    bits = codes.to(torch.int16)
    return ((bits & 7) << 9 | (bits & 8) << 12).view(torch.float16).float().mul_(2**14)


def _packed(codes: Tensor, bits: int) -> Tensor:
    first, *others = torch.unflatten(codes, -1, (-1, 8 // bits)).unbind(-1)
    for number, other in enumerate(others, 1):
        first = first | other << number * bits
    return first


def _rows(planes: Planes, index: int | slice) -> Planes:
    return planes.map(lambda plane: plane[index])


def _multiply(
    inputs: Tensor, low: Tensor, high: Tensor | None, scales: Tensor, offsets: Tensor | None,
    factors: Tensor | None, kind: str, ends: Tensor | None,
) -> Tensor:  # fmt: skip
    trusted = (
        len(inputs) and triton_works(inputs.device) and not _kernel_failure(inputs.device, inputs.dtype, kind)
    )
    return (_on_triton if trusted else _in_torch)(
        inputs, Planes(low, high, scales, offsets, factors), kind, ends
    )


def _in_torch(inputs: Tensor, planes: Planes, kind: str, ends: Tensor | None) -> Tensor:
    if ends is None:
        return functional.linear(inputs, widen(planes, kind, inputs.dtype))
    chosen = [(i, rows) for i, rows in enumerate(inputs.tensor_split(ends[:-1].tolist())) if len(rows)]
    return torch.cat([_in_torch(rows, _rows(planes, expert), kind, None) for expert, rows in chosen])


def _on_triton(inputs: Tensor, planes: Planes, kind: str, ends: Tensor | None) -> Tensor:
    from playground.quantization import triton_stored

    with torch.cuda.device_of(inputs):
        return triton_stored.multiply(inputs, planes, BITS[kind], kind.startswith("fp"), ends)


@cache
def _kernel_failure(card: torch.device, dtype: torch.dtype, kind: Kind) -> str | None:
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(2 ** BITS[kind], (64, 256), generator=generator, dtype=torch.uint8)
    scales, offsets = (torch.rand(2, 64, 8, generator=generator) / 2 ** BITS[kind]).half()
    planes = Planes(*pack(codes, kind), scales, offsets, None).map(lambda plane: plane.to(card))
    inputs = torch.randn(16, 256, generator=generator).to(card, dtype)
    exact = _in_torch(inputs, planes, kind, None).float()

    def trial() -> None:
        torch.testing.assert_close(_on_triton(inputs, planes, kind, None).float(), exact, atol=0.2, rtol=0.02)

    return failure_in(trial, f"{kind} weights")


# As an operator, it is left whole by torch.compile.
_OPERATOR = "playground::multiply_stored"
torch.library.define(_OPERATOR, torch.library.infer_schema(_multiply, mutates_args=()))
torch.library.impl(_OPERATOR, "default", _multiply)
torch.library.register_fake(_OPERATOR, lambda rows, low, *_: rows.new_empty(rows.shape[0], low.shape[-2]))
