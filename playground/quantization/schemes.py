"""Which schemes a device can run, and the stored form that each takes there."""

import math
import re

import torch
from torch import Tensor, nn

from playground.devices import hardware
from playground.errors import PlaygroundError
from playground.quantization import cpu_kernels, cpu_matrices, rotation
from playground.quantization.matrices import Matrix
from playground.quantization.rounding import GROUP
from playground.quantization.weight_only import WeightOnlyMatrix, padding_of

BYTES_PER_WEIGHT = {"int8": 1.0, "fp8": 1.0, "int4": 0.5 + 4 / GROUP}
_SMALL_WIDTH = 1024
_ATTENTION_INPUTS = re.compile(r"(^|\.)(Wqkv|[qkv]_proj|query|key|value)(\.|$)")
_DENSE_LAYER_OF_HEAD = re.compile(r"(^|\.)(head|lm_head|predictions\.transform)\.dense(\.|$)")


def offered(device: torch.device) -> tuple[str, ...]:
    has_fp8 = device.type == "cuda" and hardware.oldest_capability(device) >= (8, 9)
    return ("none", "int8", "int4", "fp8") if has_fp8 else ("none", "int8", "int4")


def check_offered(scheme: str, device: torch.device) -> None:
    if scheme not in offered(device):
        message = (
            f"quantization must be one of {', '.join(offered(device))} on {device.type}; got {scheme!r}."
        )
        raise PlaygroundError(message, "quantization")


def converts(scheme: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether weights leave their stock form. Without quantization they do only to be packed."""
    return scheme != "none" or (
        device.type == "cpu" and dtype == torch.float32 and cpu_kernels.packing_works()
    )


def scheme_for_head(scheme: str, device: torch.device) -> str:
    """Errors in the output layer go straight into the logits, so it is only quantized where it is slow."""
    return "int8" if scheme != "none" and device.type == "cpu" else "none"


def scheme_for_layer(scheme: str, path: str, model: nn.Module) -> str:
    """Where four bits would save little and cost much, int4 keeps eight."""
    # A masked LM has one small layer before its output layer, whose errors reach the logits undamped.
    is_delicate = _DENSE_LAYER_OF_HEAD.search(path) is not None
    # In a small text model these make two fifths of the error, and a twentieth of the bytes prevents it.
    config = getattr(model, "config", None)
    is_small = (getattr(config, "hidden_size", None) or math.inf) <= _SMALL_WIDTH
    is_delicate |= is_small and _ATTENTION_INPUTS.search(path) is not None
    # Nine tenths of DiffusionGemma are experts.
    is_gemma = getattr(config, "model_type", "").startswith("diffusion_gemma")
    is_delicate |= is_gemma and "experts" not in path.split(".")
    return "int8" if scheme == "int4" and is_delicate else scheme


def make_matrix(weight: Tensor, scheme: str, device: torch.device) -> Matrix:
    """`device` is where it will compute, which with offloading is not where the weight lies."""
    if scheme == "none":
        return cpu_matrices.PackedMatrix(weight)
    if _rotates(weight, device):
        if scheme == "int8" and (weights_kernel := cpu_kernels.weights_kernel()):
            return cpu_matrices.RotatedInt8Matrix(weight, weights_kernel)
        if scheme == "int4" and (rows_kernel := cpu_kernels.rows_kernel()):
            return cpu_matrices.RotatedInt4Matrix(weight, rows_kernel)
    return WeightOnlyMatrix(weight, scheme, device)


def bytes_of(weight: Tensor, scheme: str, device: torch.device, dtype: torch.dtype) -> float:
    """What `make_matrix` will hold."""
    if scheme == "none":
        return weight.numel() * dtype.itemsize
    outputs, inputs = weight.shape[-2:]
    if _rotates(weight, device):  # with a float32 for each input and each output
        return weight.numel() * (BYTES_PER_WEIGHT[scheme] + 4 / inputs + 4 / outputs)
    padding = padding_of(weight) / inputs if scheme == "int4" else 0
    return weight.numel() * (1 + padding) * BYTES_PER_WEIGHT[scheme]


def _rotates(weight: Tensor, device: torch.device) -> bool:
    return device.type == "cpu" and weight.shape[-1] % rotation.BLOCK == 0
