"""Swaps a model's linear layers and fused experts for ones that hold their weights in another form."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from playground.quantization.matrices import Matrix
from playground.quantization.schemes import (
    bytes_of,
    converts,
    make_matrix,
    scheme_for_head,
    scheme_for_layer,
)
from playground.quantization.stored import StoredMatrix
from playground.quantization.weight_only import StackedExperts

_EXPERT_WEIGHTS = ("gate_up_proj", "down_proj")
# Routers are tiny, and a small error in one sends a token to other experts.
_ROUTER = re.compile(r"(^|\.)(gate|router)(\.|$)")


class HeldLinear(nn.Module):
    def __init__(self, stock: nn.Linear, matrix: nn.Module) -> None:
        super().__init__()
        self.in_features, self.out_features = stock.in_features, stock.out_features
        self.matrix, self.bias = matrix, stock.bias
        # Stock code asks a layer's weight for its dtype and device.
        self.weight = nn.Parameter(stock.weight.new_empty(0), requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.matrix(inputs.to(self.weight.device))
        return outputs if self.bias is None else outputs.add_(self.bias)


class HeldExperts(nn.Module):
    def __init__(self, stock: nn.Module, gate_up: Any, down: Any) -> None:
        super().__init__()
        self.gate_up, self.down = gate_up, down
        self.act_fn: Any = stock.act_fn

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        choices = top_k_index.flatten()
        counts = torch.bincount(choices, minlength=len(self.down)).tolist()
        outputs = torch.zeros_like(hidden_states)
        for expert, slots in enumerate(choices.argsort(stable=True).split(counts)):
            if len(slots):
                tokens = slots // top_k_index.shape[1]
                gate, up = self.gate_up[expert](hidden_states[tokens]).chunk(2, dim=-1)
                weighted = self.down[expert](self.act_fn(gate) * up) * top_k_weights.flatten()[slots, None]
                outputs.index_add_(0, tokens, weighted.to(outputs.dtype))
        return outputs


def convert(weight: Tensor, scheme: str, device: torch.device) -> nn.Module:
    """One matrix. Fused experts stay one on a card, and become a list elsewhere."""
    if weight.ndim == 3 and device.type != "cuda":
        return nn.ModuleList(make_matrix(expert, scheme, device) for expert in weight)
    return make_matrix(weight, scheme, device)


def convertible(model: nn.Module) -> Iterator[tuple[str, nn.Module, tuple[str, ...]]]:
    """The path of each layer that can be swapped, the layer, and the names of its matrices."""
    for path, layer in model.named_modules(remove_duplicate=False):
        if type(layer) is nn.Linear and not _ROUTER.search(path):
            yield path, layer, ("weight",)
        elif _is_plain_fused_experts(layer):
            yield path, layer, _EXPERT_WEIGHTS


def output_layer(model: nn.Module) -> nn.Module | None:
    head: nn.Module | None = getattr(model, "get_output_embeddings", lambda: None)()
    return head


def shapes_of_layers(model: nn.Module) -> dict[str, torch.Size]:
    """By the name of each weight that can be swapped, without the output layer's, which may be tied."""
    layers = [entry for entry in convertible(model) if entry[1] is not output_layer(model)]
    return {f"{path}.{name}": getattr(layer, name).shape for path, layer, names in layers for name in names}


def quantize(model: nn.Module, scheme: str, device: torch.device) -> None:
    """Convert in place, a layer at a time, so that each stock weight is freed before the next is read."""
    head = output_layer(model)
    for path in [path for path, *_ in convertible(model)]:
        is_head = model.get_submodule(path) is head
        quantize_layer(model, path, scheme_for_head(scheme, device) if is_head else scheme, device)


@torch.no_grad()
def quantize_layer(model: nn.Module, path: str, scheme: str, device: torch.device) -> None:
    """One of those that `convertible` gives."""
    layer, scheme = model.get_submodule(path), scheme_for_layer(scheme, path, model)
    names = ("weight",) if isinstance(layer, nn.Linear) else _EXPERT_WEIGHTS
    weights = [getattr(layer, name) for name in names]
    came_quantized = isinstance(getattr(weights[0], "converted", None), StoredMatrix)
    if not (came_quantized or converts(scheme, device, weights[0].dtype)):
        return
    # The result is noted on the weight, where a layer that is tied to this one will find it.
    for weight in weights:
        if not hasattr(weight, "converted"):
            weight.converted = convert(weight.data, scheme, device)
    matrices = [weight.converted for weight in weights]
    experts: Any = HeldExperts if isinstance(matrices[0], nn.ModuleList) else StackedExperts
    held = HeldLinear(layer, *matrices) if isinstance(layer, nn.Linear) else experts(layer, *matrices)
    model.set_submodule(path, held)


def bytes_held(model: nn.Module) -> int:
    matrices = [module for module in model.modules() if isinstance(module, Matrix)]
    inside = {id(tensor) for matrix in matrices for tensor in chain(matrix.parameters(), matrix.buffers())}
    others = (tensor for tensor in chain(model.parameters(), model.buffers()) if id(tensor) not in inside)
    return sum(matrix.bytes_held for matrix in matrices) + sum(tensor.nbytes for tensor in others)


def bytes_needed(
    skeleton: nn.Module, scheme: str, dtype: torch.dtype, device: torch.device | None = None
) -> int:
    """What `bytes_held` will be, from a model without weights."""
    device = device or torch.device("cpu")
    sizes = {id(weight): weight.numel() * float(dtype.itemsize) for weight in skeleton.parameters()}
    embeddings = {id(layer.weight) for layer in skeleton.modules() if isinstance(layer, nn.Embedding)}
    head, copies = output_layer(skeleton), 0.0
    for path, layer, names in convertible(skeleton):
        own_scheme = (
            scheme_for_head(scheme, device) if layer is head else scheme_for_layer(scheme, path, skeleton)
        )
        for weight in (getattr(layer, name) for name in names if converts(own_scheme, device, dtype)):
            size = bytes_of(weight, own_scheme, device, dtype)
            if id(weight) in embeddings:  # a tied output layer gets a copy of its own
                copies += size
            else:
                sizes[id(weight)] = size
    # A loader notes this on each weight that stays as its file has it.
    sizes |= {id(w): stored for w in skeleton.parameters() if (stored := getattr(w, "stored_bytes", None))}
    return int(sum(sizes.values()) + copies)


def _is_plain_fused_experts(layer: nn.Module) -> bool:
    fused = all(getattr(getattr(layer, name, None), "ndim", 0) == 3 for name in _EXPERT_WEIGHTS)
    unusual = any(
        getattr(layer, trait, False) for trait in ("is_transposed", "has_bias", "has_post_expert_norm")
    )
    return fused and not unusual and getattr(layer, "is_concatenated", True) and hasattr(layer, "act_fn")
