"""The networks that a pipeline is made of: their files, their sizes, and building them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from torch import nn

from playground import quantization
from playground.devices.hardware import return_freed_memory, trim_heap
from playground.errors import PlaygroundError
from playground.models import pipeline_files
from playground.models.prequantized import check_unquantized
from playground.models.repository import Repository
from playground.models.weights import Tensors, download_shards, load_model, stored_tensors

# Attention in autoencoders and DDPMs that were saved before diffusers 0.17.
_OLD_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_OLD_LAYER = re.compile(rf"(?<=\.)({'|'.join(_OLD_ATTENTION)})(?=\.(weight|bias)$)")


@dataclass(frozen=True)
class Holding:
    """How a pipeline's weights are held."""

    dtype: torch.dtype
    scheme: str
    lies_on: torch.device
    computes_on: torch.device  # another device, if the networks take turns on the card


@dataclass(frozen=True)
class Network:
    repository: Repository
    name: str
    model_class: Any
    prefix: str  # its folder with a slash; the oldest pipelines keep everything at the top

    @property
    def is_quantized(self) -> bool:
        """The autoencoder is small and shows every error, and the safety checker must not drift."""
        return self.name.startswith(("unet", "transformer", "text_encoder"))

    def skeleton(self) -> nn.Module:
        """The network without weights, for its sizes. Call it under `BUILDING`."""
        try:
            with torch.device("meta"):
                config = self._config()
                model: nn.Module = (self.model_class.from_config if self._is_diffusers else self.model_class)(
                    config
                )
        except (ValueError, TypeError, KeyError) as error:
            raise self.repository.damaged(f"{self.prefix}config.json", str(error)) from error
        return model

    def download(self, dtype: torch.dtype) -> None:
        """Half-precision files halve the download where the model is held in 16 bits anyway."""
        if pipeline_files.weights_at_hand(self.repository, self.prefix):
            return
        names = pipeline_files.weight_files(self.prefix, half=dtype.itemsize == 2)
        if (filename := self.repository.first_of(*names)) is None:
            message = f"{self.repository.name} is incomplete: it has no weights for its {self.name}."
            raise PlaygroundError(message, "model")
        download_shards(self.repository, filename)

    def tensors(self, skeleton: nn.Module) -> Tensors:
        """Those of its own files, once they are downloaded."""
        own, tensors = skeleton.state_dict(), {}
        for filename in pipeline_files.weights_at_hand(self.repository, self.prefix):
            for name, tensor in stored_tensors(self.repository, filename).items():
                renamed = _OLD_LAYER.sub(lambda old: _OLD_ATTENTION[old[0]], name)
                tensors[renamed if renamed in own else name] = tensor
        return tensors

    def build(self, tensors: Tensors, holding: Holding, model: str) -> tuple[nn.Module, list[str]]:
        """The network, and the names of the tensors that it has no place for. Call it under `BUILDING`.

        Each layer is read, quantized and put on its device before the next is read.
        """
        scheme = holding.scheme if self.is_quantized else "none"
        if self._is_diffusers:
            return self._fill(tensors, holding, scheme, model)
        spares: list[str] = []
        options: dict[str, Any] = {"state_dict": tensors, "dtype": holding.dtype}
        options |= {"device_map": {"": holding.lies_on}} if holding.lies_on.type != "cpu" else {}
        if scheme != "none" or holding.lies_on.type == "mps":  # there, for reading on one thread
            options |= quantization.while_loading(scheme, holding.computes_on)
        title = f"The {self.name} of {model}"
        network = load_model(self.repository, self.model_class, self._config(), spares, title, **options)
        return network, [name for name in spares if not name.endswith(("position_ids", "lm_head.weight"))]

    @property
    def _is_diffusers(self) -> bool:
        return issubclass(self.model_class, diffusers.ModelMixin)

    def _config(self) -> Any:
        config = self.repository.read_json(self.repository.require(f"{self.prefix}config.json"))
        check_unquantized(self.repository, config)
        return config if self._is_diffusers else self.model_class.config_class.from_dict(config)

    @torch.no_grad()
    def _fill(
        self, tensors: Tensors, holding: Holding, scheme: str, model: str
    ) -> tuple[nn.Module, list[str]]:
        """diffusers' own loading would hold the whole network before any of it could be quantized."""
        with init_empty_weights(include_buffers=False), _default_dtype(holding.dtype):
            network = self.model_class.from_config(self._config()).eval().requires_grad_(False)
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if missing := sorted(shapes.keys() - tensors.keys()):
            raise self._does_not_fit(model, f"it lacks {len(missing)} tensors, such as {missing[0]}")
        if wrong := next((name for name in shapes if tensors[name].shape != shapes[name]), None):
            raise self._does_not_fit(
                model, f"its {wrong} is {list(tensors[wrong].shape)}, not {list(shapes[wrong])}"
            )
        kept_wide = set(network._keep_in_fp32_modules or ())
        quantized = {path for path, *_ in quantization.convertible(network)} if scheme != "none" else set()
        for path in dict.fromkeys(name.rpartition(".")[0] for name in shapes):
            layer = network.get_submodule(path)
            for own, empty in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
                if (name := f"{path}.{own}".lstrip(".")) in shapes:
                    dtype = torch.float32 if kept_wide & set(name.split(".")) else holding.dtype
                    tensor = tensors[name][...].to(
                        holding.lies_on, dtype if empty.is_floating_point() else None
                    )
                    setattr(
                        layer, own, nn.Parameter(tensor, False) if isinstance(empty, nn.Parameter) else tensor
                    )
            if path in quantized:
                quantization.quantize_layer(network, path, scheme, holding.computes_on)
                trim_heap()
        return_freed_memory()
        return network, sorted(tensors.keys() - shapes.keys())

    def _does_not_fit(self, model: str, cause: str) -> PlaygroundError:
        message = f"The {self.name} of {model} does not fit the configs of {self.repository.name}: {cause}."
        return PlaygroundError(f"{message} Download it again.", "model")


def find_networks(repository: Repository, index: dict[str, Any], configs_only: bool = False) -> list[Network]:
    """The pipeline's networks. All its files but their weights are fetched on the way."""
    classes = {name: _part_class(repository, *part) for name, part in pipeline_files.parts_of(index).items()}
    pipeline_files.download_small_files(repository, index, weights_too=not configs_only)
    folders = pipeline_files.network_folders(repository, index)
    if unknown := next((name for name in folders if classes[name] is None), None):
        message = f"{repository.name} needs {index[unknown][1]!s:.80}, which {index[unknown][0]} lacks."
        raise PlaygroundError(f"{message} Upgrade that library.", "model")
    return [Network(repository, name, classes[name], folder) for name, folder in folders.items()]


def _part_class(repository: Repository, library: str, name: str) -> Any:
    libraries = {"diffusers": diffusers, "transformers": transformers}
    module = libraries.get(library) or getattr(diffusers.pipelines, library, None)
    if module is None:
        message = f"{repository.name} needs its own code for {name}, which is never run. Name another model."
        raise PlaygroundError(message, "model")
    return getattr(module, name, None)  # diffusers knows the new names of renamed processors


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
