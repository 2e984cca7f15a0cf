"""Stops a run whose numbers have overflowed, which would otherwise end in a black picture."""

from typing import Any

import torch

from playground.errors import PlaygroundError


def check_finite(values: torch.Tensor, source: str) -> None:
    if bool(values.isfinite().all()):
        return
    cure = (
        "float16 is too narrow for it: use dtype bfloat16 or float32"
        if values.dtype == torch.float16
        else "Try a lower guidance_scale, another scheduler or no quantization; or its weights are damaged"
    )
    raise PlaygroundError(f"The model's {source} gave NaN or infinity, so there is no picture. {cure}.")


def watch_decoder(network: torch.nn.Module) -> None:
    """A pipeline rounds the decoder's output to bytes before anyone else sees it."""

    def check(decoder: Any, inputs: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            check_finite(output, "decoder")

    if isinstance(decoder := getattr(network, "decoder", None), torch.nn.Module):
        decoder.register_forward_hook(check)
