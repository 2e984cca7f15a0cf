"""Quantized weights in a form that runs on any device, and is the one for a card.

The inputs stay unquantized, except in a long pass on a card, where eight bits multiply faster.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from playground.devices import lasting_memory
from playground.devices.triton_support import failure_in, triton_works
from playground.quantization import rotation
from playground.quantization.matrices import Matrix
from playground.quantization.rounding import GROUP, round_to_four_bits

_EIGHT_BITS = {"int8": (torch.int8, 127), "fp8": (torch.float8_e4m3fn, 448)}  # with the largest code
_LONG_PASS = 128  # rows; below this, reading the weights takes longer than multiplying by them
_INPUT_GAIN = 1 / 8  # a power of two is exact in 16 bits
_MANY_ROWS = 1024  # from here on, cuBLAS gains more than widening the whole matrix costs
_ROUNDED_AT_ONCE = 2**26  # weights; rounding makes several float32 copies of them


class WeightOnlyMatrix(Matrix):
    """Eight bits have a float32 scale for each output. With int8, a single matrix is stored rotated.

    With four bits, a byte holds input i and the input half a row further on, and each group of inputs has
    a float16 scale and centre. Both buffers are integers, so that casting the model leaves them alone, and
    both have a row for each output.
    """

    codes: Tensor
    scale_bits: Tensor

    def __init__(self, weight: Tensor, scheme: str, device: torch.device) -> None:
        """One matrix, or one for each expert. It is rounded on `device`, and kept where the weight lies."""
        super().__init__()
        self.scheme = scheme
        rows = weight.flatten(0, -2)
        parts = []
        for part in rows.split(_ROUNDED_AT_ONCE // rows.shape[1]):
            part = part.to(device)
            if _is_rotated(weight, scheme):
                part = rotation.rotate(part.float(), 1 / (rotation.BLOCK * _INPUT_GAIN))
            parts.append(_round(part, scheme))
        for name, pieces in zip(("codes", "scale_bits"), zip(*parts, strict=True), strict=True):
            whole = lasting_memory.concatenated(pieces, weight.device)
            self.register_buffer(name, whole.unflatten(0, weight.shape[:-1]))
        self.bytes_held = self.codes.nbytes + self.scale_bits.nbytes

    def kernel_failure(self, dtype: torch.dtype) -> str | None:
        card = self.codes.device
        if not triton_works(card):
            return None
        failure = _kernel_failure(card, dtype, self.scheme)
        if failure or not _suits_eight_bit_inputs(self.codes, self.scheme):
            return failure
        return _long_pass_failure(card, dtype, self.scheme)

    def forward(self, inputs: Tensor, ends: Tensor | None = None) -> Tensor:
        """With experts, the rows are sorted by expert, and `ends` has the row after each one's last."""
        rows = inputs.reshape(-1, inputs.shape[-1])
        product: Tensor = torch.ops.playground.multiply(rows, self.codes, self.scale_bits, self.scheme, ends)
        return product.view(*inputs.shape[:-1], self.codes.shape[-2])


class WholeExperts(nn.Module):
    """The experts' unquantized matrices, called in the same way."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.codes = weight

    def forward(self, inputs: Tensor, ends: Tensor) -> Tensor:
        product: Tensor = torch.ops.playground.multiply(inputs, self.codes, None, "none", ends)
        return product


class StackedExperts(nn.Module):
    """All experts of a layer in two products. On Triton, nothing here waits for the host."""

    def __init__(
        self,
        stock: nn.Module,
        gate_up: nn.Module,
        down: Any,
    ) -> None:
        super().__init__()
        self.gate_up, self.down = gate_up, down
        self.act_fn: Any = stock.act_fn

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        chosen, order = top_k_index.flatten().sort()
        experts = torch.arange(len(self.down.codes), device=chosen.device)
        ends = torch.searchsorted(chosen, experts, right=True, out_int32=True)
        gate, up = self.gate_up(hidden_states[order // top_k_index.shape[1]], ends).chunk(2, dim=-1)
        by_expert = self.down(self.act_fn(gate) * up, ends)
        by_token = (
            torch.empty_like(by_expert).index_copy_(0, order, by_expert).unflatten(0, top_k_index.shape)
        )
        weighted: Tensor = by_token * top_k_weights[..., None]
        return weighted.sum(1).to(hidden_states.dtype)


def padding_of(weight: Tensor) -> int:
    """The inputs that four bits add to a row, so that each half of it has whole groups."""
    return -weight.shape[-1] % (2 * GROUP)


def _round(weight: Tensor, scheme: str) -> tuple[Tensor, Tensor]:
    codes, scales = _four_bits(weight) if scheme == "int4" else _eight_bits(weight, *_EIGHT_BITS[scheme])
    return codes.view(torch.uint8), scales.view(torch.int32)


def _eight_bits(weight: Tensor, dtype: torch.dtype, largest: int) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(1).float().clamp_min_(1e-30) / largest
    scaled = weight / scales[:, None]
    return (scaled if dtype.is_floating_point else scaled.round_()).to(dtype).contiguous(), scales


def _four_bits(weight: Tensor) -> tuple[Tensor, Tensor]:
    rounded = round_to_four_bits(functional.pad(weight, (0, padding_of(weight))))
    low, high = rounded.codes.chunk(2, dim=1)
    return low | high << 4, torch.stack([rounded.scales, rounded.centres], dim=-1).half().flatten(1)


def _multiply(
    inputs: Tensor, codes: Tensor, scales: Tensor | None, scheme: str, ends: Tensor | None
) -> Tensor:
    if _is_rotated(codes, scheme):
        inputs = rotation.rotate(inputs, _INPUT_GAIN)
    stored, trial = _typed(codes, scales, scheme), (inputs.device, inputs.dtype, scheme)
    if not len(inputs) or not triton_works(inputs.device) or _kernel_failure(*trial):
        return _in_torch(inputs, *stored, ends)
    if (
        len(inputs) >= _LONG_PASS
        and _suits_eight_bit_inputs(codes, scheme)
        and not _long_pass_failure(*trial)
    ):
        return _in_eight_bits(inputs, *stored, scheme)
    return _on_triton(inputs, *stored, ends)


def _suits_eight_bit_inputs(matrix: Tensor, scheme: str) -> bool:
    """cuBLAS asks for sizes like these. Experts get too few rows each to gain."""
    return scheme in _EIGHT_BITS and matrix.ndim == 2 and not any(n % rotation.BLOCK for n in matrix.shape)


def _is_rotated(matrix: Tensor, scheme: str) -> bool:
    """fp8 has the range for huge inputs. The outputs do not count, since matrices are joined along them."""
    return scheme == "int8" and matrix.ndim == 2 and matrix.shape[1] % rotation.BLOCK == 0


def _typed(codes: Tensor, scales: Tensor | None, scheme: str) -> tuple[Tensor, Tensor | None]:
    if scales is None or scheme not in _EIGHT_BITS:
        return codes, scales
    return codes.view(_EIGHT_BITS[scheme][0]), scales.view(torch.float32)


@cache
def _kernel_failure(card: torch.device, dtype: torch.dtype, scheme: str) -> str | None:
    inputs, stored = _trial_operands(card, dtype, scheme, rows=16)
    exact = _in_torch(inputs, *stored, None).float()

    def trial() -> None:
        torch.testing.assert_close(_on_triton(inputs, *stored, None).float(), exact, atol=1, rtol=0.02)

    return failure_in(trial, f"quantization {scheme}")


@cache
def _long_pass_failure(card: torch.device, dtype: torch.dtype, scheme: str) -> str | None:
    inputs, stored = _trial_operands(card, dtype, scheme, rows=_LONG_PASS + 1)
    exact = _in_torch(inputs, *stored, None).float()

    def trial() -> None:
        error = (_in_eight_bits(inputs, *stored, scheme) - exact).norm() / exact.norm()
        if not error < 0.05:
            raise ArithmeticError(f"its product is off by {float(error):.0%}")

    return failure_in(trial, f"long passes in {scheme}")


def _trial_operands(
    card: torch.device, dtype: torch.dtype, scheme: str, rows: int
) -> tuple[Tensor, tuple[Tensor, Tensor | None]]:
    values = torch.randn(rows + 64, 512, generator=torch.Generator().manual_seed(0)).to(card, dtype)
    inputs, weight = values[:rows], values[rows:]
    return inputs, (weight, None) if scheme == "none" else _typed(*_round(weight, scheme), scheme)


def _in_eight_bits(inputs: Tensor, codes: Tensor, scales: Any, scheme: str) -> Tensor:
    from playground.quantization import triton_eight_bits

    with torch.cuda.device_of(inputs):
        return triton_eight_bits.multiply(inputs, codes, scales, _EIGHT_BITS[scheme][1])


def _on_triton(inputs: Tensor, codes: Tensor, scales: Tensor | None, ends: Tensor | None) -> Tensor:
    from playground.quantization import triton_products

    with torch.cuda.device_of(inputs):
        if len(inputs) < _MANY_ROWS or ends is not None or scales is None:
            return triton_products.multiply(inputs, codes, scales, ends)
        return functional.linear(
            inputs, triton_products.widen(codes, scales, inputs.dtype)[:, : inputs.shape[1]]
        )


def _in_torch(inputs: Tensor, codes: Tensor, scales: Tensor | None, ends: Tensor | None) -> Tensor:
    if ends is None:
        return _widen_and_multiply(inputs, codes, scales)
    chosen = [(i, rows) for i, rows in enumerate(inputs.tensor_split(ends[:-1].tolist())) if len(rows)]
    return torch.cat(
        [_widen_and_multiply(rows, codes[i], None if scales is None else scales[i]) for i, rows in chosen]
    )


def _widen_and_multiply(inputs: Tensor, codes: Tensor, scales: Tensor | None) -> Tensor:
    """The scales come before the product, since sums of raw codes overflow float16."""
    if scales is None:
        return functional.linear(inputs, codes)
    if scales.ndim == 1:
        return functional.linear(inputs, codes.to(inputs.dtype).mul_(scales[:, None]))
    scale, centre = scales.view(torch.float16).unflatten(1, (-1, 1, 2)).to(inputs.dtype).unbind(-1)
    centred = torch.cat([codes & 15, codes >> 4], dim=1).view(torch.int8).sub_(8)
    weight = torch.addcmul(centre, centred.unflatten(1, (-1, GROUP)), scale).flatten(1)
    return functional.linear(inputs, weight[:, : inputs.shape[1]])


# As an operator, it is left whole by torch.compile.
_OPERATOR = "playground::multiply"
torch.library.define(_OPERATOR, torch.library.infer_schema(_multiply, mutates_args=()))
torch.library.impl(_OPERATOR, "default", _multiply)
torch.library.register_fake(_OPERATOR, lambda rows, codes, *_: rows.new_empty(rows.shape[0], codes.shape[-2]))
