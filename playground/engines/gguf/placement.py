"""What the load options mean to llama.cpp."""

import re
from dataclasses import dataclass

import torch

from playground.devices import hardware
from playground.engines.gguf import library
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions


@dataclass(frozen=True)
class LayerPlacement:
    device: str
    gpu_layers: int  # -1 is all
    card: int | None  # None spreads the layers over every card
    memory_budget: int


def place(options: LoadOptions) -> LayerPlacement:
    device, layers = options.device, options.gpu_layers
    if options.dtype not in ("auto", "float32"):
        raise PlaygroundError(
            f"llama.cpp cannot compute in {options.dtype}: a GGUF file's type sets its precision. "
            "Leave dtype at auto.",
            "dtype",
        )
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,3})?", device):
        raise PlaygroundError(f"device must be auto, cpu, mps, cuda or cuda:N; got {device!r:.80}.", "device")
    if (device == "cpu" and layers) or (device not in ("auto", "cpu") and layers == 0):
        message = f"device {device} and gpu_layers {layers} contradict each other. Leave one out."
        raise PlaygroundError(message, "gpu_layers")

    host_budget = hardware.memory_budget(torch.device("cpu"))
    has_gpu = library.can_use_a_gpu()
    if device == "cpu" or layers == 0 or (device == "auto" and layers is None and not has_gpu):
        return LayerPlacement("cpu", 0, None, host_budget)
    if not has_gpu:
        setting, value = ("gpu_layers", layers) if layers else ("device", device)
        raise PlaygroundError(
            f"{setting} {value} needs a GPU, and this build of llama.cpp has none that it can use. "
            f"Leave {setting} out, or build it for your GPU as docs/models.md describes.",
            setting,
        )

    # llama.cpp may use a GPU that torch cannot see, whose memory is then unknown.
    seen = hardware.pick_device(device, for_torch=False)
    budget = hardware.memory_budget(seen)
    if seen.type == "cuda" and layers not in (None, -1):
        budget += hardware.budget_beside(seen)
    return LayerPlacement("gpu" if seen.type == "cpu" else str(seen), layers or -1, seen.index, budget)
