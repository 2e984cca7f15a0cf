"""Merges a PEFT adapter into a checkpoint's tensors, under the names that its authors gave them.

peft does the arithmetic, on a stand-in for one layer at a time. So no model code is needed, and each
weight can be quantized before the next is merged.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import peft
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from playground.models.adapters import PEFT_CONFIG, AdapterFiles, value_for_layer
from playground.models.weights import Pending, Tensors, read_tensors, some_of

_LORA_TENSOR = re.compile(r"(?P<layer>.+)\.lora_([AB]\.weight|embedding_[AB]|magnitude_vector(\.weight)?)")
# These ask for more than a change to each named layer's weight.
_UNMERGEABLE = (
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "lora_bias",
    "trainable_token_indices",
)
_SLOT = "default"


class PeftAdapter:
    def __init__(self, files: AdapterFiles, model: str, transposed: Collection[str] = ()) -> None:
        """`transposed` names the layers that store their matrices as GPT-2 does."""
        self._transposed = transposed
        self._files, self._model, self._weight = files, model, files.adapter.weight
        self._config = _read_config(files)
        self._layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
        self._whole: dict[str, Tensor] = {}  # trained in full, as modules_to_save are
        for key, tensor in read_tensors(files.repository, files.filename).items():
            name = key.removeprefix("base_model.model.").replace(f".{_SLOT}.", ".")
            if not tensor.isfinite().all():
                raise files.repository.damaged(files.filename, f"{name} holds NaN or infinity")
            if match := _LORA_TENSOR.fullmatch(name):
                self._layers[match["layer"]][name] = tensor.float()
            else:
                self._whole[re.sub(r"\.(base_layer|modules_to_save)\.", ".", name)] = tensor
        if not self._layers and not self._whole:
            raise files.repository.damaged(files.filename, "it holds no tensors")

    def touches(self, name: str) -> bool:
        return bool(same_tensors(name, [*self._whole, *(f"{layer}.weight" for layer in self._layers)]))

    def merged_into(self, tensors: Mapping[str, Tensor | Pending]) -> Tensors:
        """Names and shapes are checked now. The sums wait until each tensor is read."""
        merged = dict(tensors)
        for own, trained in self._whole.items():
            name = self._find(own, merged)
            self._check_shape(own, trained.shape, merged[name].shape)
            merged[name] = Pending(trained.shape, partial(self._blend, merged[name], trained))
        for layer in self._layers:
            name = self._find(f"{layer}.weight", merged)
            self._check_layer(layer, merged[name].shape)
            merged[name] = Pending(merged[name].shape, partial(self._merge, merged[name], layer))
        if self._layers:
            self._rehearse(merged[name])
        return merged

    def _rehearse(self, tensor: Tensor | Pending) -> None:
        """transformers would hide what peft raises once it is reading."""
        try:
            tensor[...]
        except (ValueError, TypeError, RuntimeError, KeyError, AttributeError, ImportError) as error:
            raise self._files.unmergeable(f"was refused by peft ({error!s:.160})") from error

    def _find(self, own: str, tensors: Tensors) -> str:
        found = [own] if own in tensors else same_tensors(own, tensors)
        if len(found) != 1:
            raise self._files.mismatch(self._model, f"the model has no {own}")
        return found[0]

    def _check_shape(self, name: str, own: Iterable[int], wanted: Iterable[int]) -> None:
        own_size, size = ("x".join(map(str, shape)) for shape in (own, wanted))
        if own_size != size:
            raise self._files.mismatch(self._model, f"its {name} is {own_size}, and the model's is {size}")

    def _check_layer(self, layer: str, shape: torch.Size) -> None:
        tensors, of_embeddings = self._layers[layer], self._is_embedding(layer)
        down, up = (
            tensors.get(f"{layer}.lora_embedding_{side}" if of_embeddings else f"{layer}.lora_{side}.weight")
            for side in "AB"
        )
        if down is None or up is None or min(down.ndim, up.ndim) < 2:
            raise self._files.repository.damaged(self._files.filename, f"{layer} lacks a matrix")
        if any(".lora_magnitude_vector" in name for name in tensors) != self._config.use_dora:
            cause = f"its use_dora is {self._config.use_dora}, which the tensors of {layer} contradict"
            raise self._files.repository.damaged(PEFT_CONFIG, cause)
        if len(tensors) != 2 + self._config.use_dora:
            raise self._files.repository.damaged(
                self._files.filename, f"{some_of(tensors)} do not go together"
            )
        own = (len(up), *down.shape[1:])
        self._check_shape(layer, own[::-1] if of_embeddings or self._is_transposed(layer) else own, shape)
        rank = self._config_for(layer).r
        if (len(down), up.shape[1]) != (rank, rank):
            cause = f"it gives the rank {rank}, and {layer} has {len(down)}"
            raise self._files.repository.damaged(PEFT_CONFIG, cause)

    def _config_for(self, layer: str) -> peft.LoraConfig:
        config = self._config
        ranks, alphas = config.rank_pattern or {}, config.alpha_pattern or {}
        return replace(
            config,
            target_modules=re.escape(layer),
            r=value_for_layer(ranks, layer, config.r),
            lora_alpha=value_for_layer(alphas, layer, config.lora_alpha),
            rank_pattern={},
            alpha_pattern={},
        )

    def _is_embedding(self, layer: str) -> bool:
        return any(".lora_embedding_" in name for name in self._layers[layer])

    def _is_transposed(self, layer: str) -> bool:
        return bool(same_tensors(layer, self._transposed))

    def _blend(self, base: Tensor | Pending, trained: Tensor) -> Tensor:
        return base[...].float().lerp(trained.float(), self._weight)

    @torch.no_grad()
    def _merge(self, base: Tensor | Pending, layer: str) -> Tensor:
        weight = base[...].float()
        stand_in, root = self._stand_in(layer, weight.clone()), nn.Module()
        *folders, last = layer.split(".")
        parent = root
        for folder in folders:
            parent.add_module(folder, parent := nn.Module())
        parent.add_module(last, stand_in)
        config = replace(self._config_for(layer), fan_in_fan_out=isinstance(stand_in, Conv1D))
        peft.inject_adapter_in_model(config, root, _SLOT)
        peft.set_peft_model_state_dict(root, self._layers[layer], _SLOT)
        parent.get_submodule(last).merge()  # type: ignore[operator]
        # Scaling the whole change, and not just the product, also suits DoRA and PiSSA.
        merged: Tensor = stand_in.weight.data
        return merged if self._weight == 1 else weight.lerp(merged, self._weight)

    def _stand_in(self, layer: str, weight: Tensor) -> Any:
        rows, columns, *kernel = weight.shape
        with torch.device("meta"):
            stand_in: Any
            if self._is_embedding(layer):
                stand_in = nn.Embedding(rows, columns)
            elif kernel:
                stand_in = nn.Conv2d(columns, rows, (kernel[0], kernel[-1]))
            else:
                stand_in = Conv1D(columns, rows) if self._is_transposed(layer) else nn.Linear(columns, rows)
        stand_in.weight, stand_in.bias = nn.Parameter(weight), None
        return stand_in


def same_tensors(name: str, others: Iterable[str]) -> list[str]:
    """A model with a head puts a prefix before the names that its trunk has alone."""
    return [other for other in others if f".{other}".endswith(f".{name}") or name.endswith(f".{other}")]


def _read_config(files: AdapterFiles) -> peft.LoraConfig:
    raw = files.config or {}
    if key := next(filter(raw.get, _UNMERGEABLE), None):
        raise files.unmergeable(f"sets {key}, which cannot be merged here")
    # Its tensors say which layers it changes, so the config's ways of choosing them are dropped.
    choosing = ("modules_to_save", "layers_to_transform", "layers_pattern", "exclude_modules")
    plain = dict.fromkeys((*choosing, "base_model_name_or_path", "task_type", "megatron_config"))
    plain |= {"bias": "none", "ensure_weight_tying": False}
    try:
        with warnings.catch_warnings(action="ignore"):  # of keys from other versions of peft
            config: peft.LoraConfig = peft.LoraConfig.from_peft_type(**raw | plain)
        float(config.lora_alpha) / config.r
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise files.repository.damaged(PEFT_CONFIG, str(error)) from error
    return config
