"""A weight matrix in some stored form, which can multiply its input. These forms run on any device."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

NF4_BLOCK = 64


class Matrix(nn.Module):
    """Called with (..., inputs), it gives (..., outputs)."""

    bytes_held: int


class TorchaoMatrix(Matrix):
    """Eight-bit weights with one scale a row. The product is taken in the model's own dtype."""

    def __init__(self, weight: Tensor, config_name: str) -> None:
        super().__init__()
        from torchao import quantization

        self.linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        self.linear.weight = nn.Parameter(weight, requires_grad=False)
        quantization.quantize_(self.linear, getattr(quantization, config_name)(set_inductor_config=False))
        stored: Any = self.linear.weight
        self.bytes_held = sum(getattr(stored, name).nbytes for name in stored.__tensor_flatten__()[0])

    def forward(self, inputs: Tensor) -> Tensor:
        product: Tensor = self.linear(inputs)
        return product


class Nf4Matrix(Matrix):
    """bitsandbytes' four-bit normal floats."""

    codes: Tensor
    scale_bits: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._shape = weight.shape
        # As one flat row: its CPU kernel reads the wrong scales where a row is no multiple of the block.
        quantize = _bitsandbytes().functional.quantize_4bit
        codes, self._state = quantize(weight.reshape(1, -1), blocksize=NF4_BLOCK, quant_type="nf4")
        # Buffers follow the model between devices, and as integers the scales escape its casts.
        self.register_buffer("codes", codes)
        self.register_buffer("scale_bits", self._state.absmax.view(torch.int32))
        self.bytes_held = codes.nbytes + self.scale_bits.nbytes

    def forward(self, inputs: Tensor) -> Tensor:
        self._state.absmax = self.scale_bits.view(torch.float32)
        weight = _bitsandbytes().functional.dequantize_4bit(self.codes, self._state)
        return nn.functional.linear(inputs, weight.view(self._shape).to(inputs.dtype))


@cache
def _bitsandbytes() -> Any:
    # On some CPUs, importing it would download a kernel from the hub and run it. It works without.
    import kernels

    get_kernel, kernels.get_kernel = kernels.get_kernel, None
    try:
        import bitsandbytes
    finally:
        kernels.get_kernel = get_kernel
    return bitsandbytes
