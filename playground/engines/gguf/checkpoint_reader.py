"""A checkpoint as the converter reads it: one tensor at a time, so that it never has to fit in memory."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from playground.engines.gguf import layout
from playground.engines.masked import families
from playground.engines.masked.loader import MaskedLoader
from playground.errors import PlaygroundError
from playground.models.adapters import AdapterFiles
from playground.models.files import is_pipeline
from playground.models.gguf_offer import architecture_for
from playground.models.repository import Repository
from playground.models.tokenizers import stop_ids
from playground.models.weights import download_weights, read_tensors, tensor_shapes
from playground.settings.loading import LoadOptions

# Some checkpoints keep a second copy of tied weights, or tables that are computed anyway.
_REDUNDANT = re.compile(r"^(lm_head|decoder)\.weight$|\.inv_freq$")


class CheckpointReader(MaskedLoader):
    """It is recognised, and its tokens are found, exactly as for a run on torch."""

    def __init__(self, repository: Repository, family: str | None) -> None:
        refusal = PlaygroundError(
            f"{repository.name} cannot be converted to GGUF; LLaDA, LLaDA-MoE, Dream and ModernBERT "
            "checkpoints can. Choose another quantization or model.",
            "quantization",
        )
        if is_pipeline(repository):
            raise refusal
        super().__init__(repository, LoadOptions(device="cpu", family=family))
        if self._is_prequantized:
            raise refusal
        architecture = architecture_for(self._family.name, self._config.model_type)
        if architecture is None:
            raise refusal
        self.repository, self.architecture = repository, architecture
        self.title = PurePath(repository.folder.resolve() if repository.is_local else repository.name).name
        self.config: Any = self._config
        layout.check_convertible(self.name, architecture, self.config)
        self.slots = layout.slots(architecture, self.config)

    @cached_property
    def tokenizer(self) -> Any:
        return self._load_tokenizer(self._family.tokenizer_class)

    @property
    def family(self) -> families.Family:
        return self._family_with(self.tokenizer)

    @property
    def adapters(self) -> Sequence[AdapterFiles]:
        return self._adapters

    def special_ids(self) -> tuple[int, tuple[int, ...]]:
        """The mask, and the stop tokens."""
        stops = stop_ids(self.repository, self._raw, self.tokenizer, self.family.stop_tokens)
        return self._mask_id(self.tokenizer), tuple(stops)

    def check_tensors(self) -> None:
        wanted = {name for slot in self.slots for name in _stock_names(slot)}
        wanted |= {"decoder.bias"} if self.architecture == "modern-bert" else set()
        unexpected = {name for name in self._readers.keys() - wanted if not _REDUNDANT.search(name)}
        for fault, names in (("lacks", wanted - self._readers.keys()), ("has the unexpected", unexpected)):
            if names:
                more = f" and {len(names) - 1} more tensors" if len(names) > 1 else ""
                raise self._not_whole(f"{fault} {min(names)}{more}")

    def weights(self, slot: layout.TensorSlot) -> Tensor:
        """In float32, arranged as llama.cpp wants them."""
        if "{}" in slot.stock_name:
            return torch.stack([self.tensor(name, slot.shape[1:]) for name in _stock_names(slot)])
        weights = self.tensor(slot.stock_name, slot.shape)
        if slot.paired_heads:
            halves = weights.reshape(slot.paired_heads, 2, -1, slot.shape[-1])
            return halves.transpose(1, 2).reshape(slot.shape)
        return weights

    def tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._readers[name]()
        if tensor.shape != shape:
            raise self._not_whole(f"has the wrong shape for {name}")
        if not tensor.is_floating_point() or tensor.itemsize < 2:
            message = f"{self.name} is quantized already ({tensor.dtype}). Convert the original checkpoint."
            raise PlaygroundError(message, "model")
        return tensor.detach().float()

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Tensor]]:
        if merged := self._adapted_tensors():
            if self._untied:
                message = "An adapter on tied embeddings cannot become GGUF. Use quantization int8 or int4."
                raise PlaygroundError(message, "quantization")
            return {
                self._stock_name(name): partial(tensor.__getitem__, ...) for name, tensor in merged.items()
            }
        files = download_weights(self.repository)
        return {self._stock_name(name): read for file in files for name, read in self._open(file).items()}

    def _open(self, filename: str) -> dict[str, Callable[[], Tensor]]:
        if filename.endswith(".safetensors"):
            path = self.repository.folder / filename
            return {
                name: partial(_read_safetensor, path, name)
                for name in tensor_shapes(self.repository, filename)
            }
        tensors = read_tensors(self.repository, filename)
        return {name: partial(tensors.__getitem__, name) for name in tensors}

    def _not_whole(self, fault: str) -> PlaygroundError:
        return PlaygroundError(
            f"{self.name} is not a whole {self._family.name} checkpoint: it {fault}.", "model"
        )


def _stock_names(slot: layout.TensorSlot) -> list[str]:
    return (
        [slot.stock_name.format(n) for n in range(slot.shape[0])]
        if "{}" in slot.stock_name
        else [slot.stock_name]
    )


def _read_safetensor(path: Path, name: str) -> Tensor:
    # Opened anew each time, so that the pages already read do not stay mapped.
    with safe_open(path, "pt") as file:
        tensor: Tensor = file.get_tensor(name)
    return tensor
