"""Where a pipeline's weights lie when the card cannot hold them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from playground import quantization
from playground.devices import hardware


@dataclass(frozen=True)
class Offload:
    """The card holds everything, one network at a time, or one layer at a time."""

    offload: Literal["none", "networks", "layers"]
    device: torch.device
    bytes_on_device: int

    @property
    def notice(self) -> str | None:
        if self.offload == "none":
            return None
        return f"The card cannot hold this model, so its {self.offload} wait in main memory and take turns."

    def apply(self, pipeline: Any) -> None:
        if self.offload == "none":
            pipeline.to(self.device)
        elif self.offload == "layers":
            pipeline.enable_sequential_cpu_offload(device=self.device)

    def enter_run(self, pipeline: Any) -> None:
        """These hooks belong to the pipeline object, and each run has its own."""
        if self.offload == "networks":
            pipeline.enable_model_cpu_offload(device=self.device)

    def spare_for_autoencoder(self, pipeline: Any) -> int | None:
        """The bytes that will be free when it is the autoencoder's turn. None on a CPU."""
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        if self.device.type != "cuda" or not torch.cuda.is_initialized():
            return None
        spare = hardware.free_on(self.device.index or 0)
        if self.offload == "networks":
            networks = [part for part in pipeline.components.values() if isinstance(part, torch.nn.Module)]
            leaving = [network for network in networks if next(network.parameters()).is_cuda]
            spare += sum(map(quantization.bytes_held, leaving)) - quantization.bytes_held(pipeline.vae)
        return spare


def choose_placement(
    device: torch.device, networks: Iterable[int], largest_layer: int | None, card: int, host: int
) -> Offload:
    """All in bytes. `largest_layer` is None for weights that cannot move a layer at a time."""
    sizes = list(networks)
    if device.type == "cuda" and card < sum(sizes) <= host:
        if max(sizes) <= card:
            return Offload("networks", device, max(sizes))
        if largest_layer is not None:
            return Offload("layers", device, largest_layer)
    return Offload("none", device, sum(sizes))
