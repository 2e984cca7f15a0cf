"""Which schemes a device can run, and the stored form that each takes there."""

import torch
from torch import Tensor

from playground.engines.loading.quantization import onednn
from playground.engines.loading.quantization.matrices import Matrix
from playground.engines.loading.quantization.rounding import GROUP
from playground.engines.loading.quantization.weight_only import WeightOnlyMatrix
from playground.errors import PlaygroundError

BYTES_PER_WEIGHT = {"int8": 1.0, "fp8": 1.0, "int4": 0.5 + 4 / GROUP}


def offered(device: torch.device) -> tuple[str, ...]:
    has_fp8 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    return ("none", "int8", "int4", "fp8") if has_fp8 else ("none", "int8", "int4")


def check_offered(scheme: str, device: torch.device) -> None:
    if scheme not in offered(device):
        message = (
            f"quantization must be one of {', '.join(offered(device))} on {device.type}; got {scheme!r}."
        )
        raise PlaygroundError(message, "quantization")


def converts(scheme: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether weights leave their stock form. Without quantization they do only to be packed."""
    return scheme != "none" or (device.type == "cpu" and dtype == torch.float32 and onednn.packing_works())


def scheme_for_head(scheme: str, device: torch.device) -> str:
    """Errors in the output layer go straight into the logits, so it is only quantized where it is slow."""
    return "int8" if scheme != "none" and device.type == "cpu" else "none"


def make_matrix(weight: Tensor, scheme: str, device: torch.device) -> Matrix:
    """`device` is where it will compute, which with offloading is not where the weight lies."""
    if scheme == "none":
        return onednn.PackedMatrix(weight)
    rotates = scheme == "int8" and device.type == "cpu" and weight.shape[1] % onednn.ROTATION_BLOCK == 0
    if rotates and onednn.int8_works():
        return onednn.RotatedInt8Matrix(weight)
    return WeightOnlyMatrix(weight, scheme, device)
