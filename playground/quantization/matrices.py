"""A weight matrix in some stored form, which can multiply its input."""

import torch
from torch import nn


class Matrix(nn.Module):
    """Called with (..., inputs), it gives (..., outputs)."""

    bytes_held: int

    def kernel_failure(self, dtype: torch.dtype) -> str | None:
        """A notice, if its kernel has failed its trial and a slower way is taken."""
        return None


def kernel_failures(model: nn.Module, dtype: torch.dtype) -> list[str]:
    if next(model.parameters()).device.type == "cuda" and not torch.cuda.is_initialized():
        return []  # ZeroGPU only emulates a card during a load, and a failure there would be remembered
    failures = (module.kernel_failure(dtype) for module in model.modules() if isinstance(module, Matrix))
    return list(dict.fromkeys(filter(None, failures)))
