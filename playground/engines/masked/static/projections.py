"""Joins the matrices that read the same input, since one large product keeps a card busier than three."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from playground.devices import lasting_memory
from playground.quantization.weight_only import WeightOnlyMatrix

# In the order in which the stock classes call them.
_SHARE_AN_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class _First(nn.Module):
    """Computes the results of all, and leaves the others' waiting."""

    def __init__(self, joined: nn.Module, layers: Sequence[Any], waiting: list[Tensor]) -> None:
        super().__init__()
        self.joined, self.sizes, self.waiting = joined, [layer.out_features for layer in layers], waiting
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self.bias = nn.Parameter(torch.cat(biases), requires_grad=False) if biases else None

    def forward(self, inputs: Tensor) -> Tensor:
        product: Tensor = self.joined(inputs)
        own, *others = (product if self.bias is None else product + self.bias).split(self.sizes, dim=-1)
        self.waiting[:] = others
        return own  # type: ignore[no-any-return]


class _Next(nn.Module):
    def __init__(self, waiting: list[Tensor]) -> None:
        super().__init__()
        self.waiting = waiting

    def forward(self, inputs: Tensor) -> Tensor:
        return self.waiting.pop(0)


def join_projections(model: nn.Module) -> None:
    """The layers that are replaced keep working, on views of the joined weights."""
    for parent in list(model.modules()):
        for names in _SHARE_AN_INPUT:
            layers = [getattr(parent, name, None) for name in names]
            if all(layers) and (joined := _joined(layers)):
                waiting: list[Tensor] = []
                parent.set_submodule(names[0], _First(joined, layers, waiting))
                for name in names[1:]:
                    parent.set_submodule(name, _Next(waiting))


def _joined(layers: Sequence[Any]) -> nn.Module | None:
    if all(type(layer) is nn.Linear for layer in layers):
        weight = _side_by_side([layer.weight for layer in layers])
        linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        linear.weight = nn.Parameter(weight, requires_grad=False)
        return linear
    matrices: list[Any] = [getattr(layer, "matrix", None) for layer in layers]
    if all(
        isinstance(matrix, WeightOnlyMatrix) and matrix.scheme == matrices[0].scheme for matrix in matrices
    ):
        names = [name for name, _ in matrices[0].named_buffers()]
        whole = {id(getattr(matrices[0], n)): _side_by_side([getattr(m, n) for m in matrices]) for n in names}
        joined: nn.Module = deepcopy(matrices[0], whole)
        return joined
    return None


def _side_by_side(parts: Sequence[Tensor]) -> Tensor:
    whole = lasting_memory.concatenated(parts, parts[0].device)
    for part, view in zip(parts, whole.split([len(part) for part in parts]), strict=True):
        part.data = view
    return whole
