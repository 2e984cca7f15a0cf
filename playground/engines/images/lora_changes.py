"""What a LoRA's tensors for one layer do to its weight, for each method that trainers save."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor


@dataclass
class LayerChange:
    """`parts` has the layer's tensors, under the last part of their names in kohya's and LyCORIS's files."""

    parts: dict[str, Tensor] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # as the file has them
    alpha: float | None = None
    divides_by_root: bool = False  # of the rank, as rsLoRA does

    @property
    def of_the_weight(self) -> bool:
        return bool(self.parts.keys() - {"diff_b", "up_bias"})

    @property
    def of_the_bias(self) -> bool:
        return bool(self.parts.keys() & {"diff_b", "up_bias"})

    def without_values(self) -> Self:
        """For finding the shape of a change, at no cost."""
        return replace(self, parts={name: part.to("meta") for name, part in self.parts.items()})

    def to_weight(self) -> Tensor:
        """With a row for each output. Raises KeyError for a missing matrix, and ValueError for a spare."""
        parts = {name: part.float() for name, part in self.parts.items()}
        for name in ("dora_scale", "diff_b", "up_bias"):
            parts.pop(name, None)
        if "diff" in parts:
            change, rank = parts.pop("diff"), None
        elif any(name.startswith("hada") for name in parts):
            rank = len(parts["hada_w1_b"])
            first, second = (_product(parts, f"hada_w{i}_a", f"hada_w{i}_b", f"hada_t{i}") for i in "12")
            change = first * second
        elif any(name.startswith("lokr") for name in parts):
            rank = next((len(parts[name]) for name in ("lokr_w2_b", "lokr_w1_b") if name in parts), None)
            change = torch.kron(_kronecker_factor(parts, "1"), _kronecker_factor(parts, "2"))
        else:
            rank = len(parts["down"])
            if "mid" in parts:
                parts["up"] = parts["up"].flatten(1).T
            change = _product(parts, "up", "down", "mid")
        if parts:
            raise ValueError(f"{min(parts)} belongs to another method")
        return change.reshape(len(change), -1) * self._scale(rank)

    def to_bias(self) -> Tensor:
        if "diff_b" in self.parts:
            return self.parts["diff_b"].float()
        return self.parts["up_bias"].float() * self._scale(len(self.parts["down"]))

    def _scale(self, rank: int | None) -> float:
        if self.alpha is None or rank is None:
            return 1.0
        return float(self.alpha / (rank**0.5 if self.divides_by_root else rank))


def with_magnitudes(weight: Tensor, magnitudes: Tensor) -> Tensor:
    """DoRA gives the length of each output's weights. Older LyCORIS gives that of each input's."""
    kept = 1 if len(magnitudes) == 1 and magnitudes.ndim > 1 else 0
    lengths = torch.linalg.vector_norm(weight, dim=[d for d in range(weight.ndim) if d != kept], keepdim=True)
    scaled: Tensor = weight * magnitudes.float().reshape(lengths.shape) / lengths.clamp_min(1e-12)
    return scaled


def _product(parts: dict[str, Tensor], left: str, right: str, core: str) -> Tensor:
    """Takes its matrices out of `parts`. With a core it is a Tucker product, whose left one is transposed."""
    first, second = parts.pop(left).flatten(1), parts.pop(right).flatten(1)
    if core in parts:
        return torch.einsum("ijkl,ip,jr->prkl", parts.pop(core), first, second).flatten(1)
    return first @ second


def _kronecker_factor(parts: dict[str, Tensor], number: str) -> Tensor:
    name = f"lokr_w{number}"
    whole = parts.pop(name) if name in parts else _product(parts, f"{name}_a", f"{name}_b", f"lokr_t{number}")
    return whole.flatten(1).contiguous()
