"""Where a pipeline's weights lie when the card cannot hold them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch


@dataclass(frozen=True)
class Offload:
    """The card holds everything, one network at a time, or one layer at a time."""

    offload: Literal["none", "networks", "layers"]
    device: torch.device
    bytes_on_device: int

    def apply(self, pipeline: Any) -> None:
        if self.offload == "none":
            pipeline.to(self.device)
        elif self.offload == "layers":
            pipeline.enable_sequential_cpu_offload(device=self.device)

    def enter_run(self, pipeline: Any) -> None:
        """These hooks belong to the pipeline object, and each run has its own."""
        if self.offload == "networks":
            pipeline.enable_model_cpu_offload(device=self.device)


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
