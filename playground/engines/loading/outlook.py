"""How large a model is, whether it fits and whether it is here, without the network or a load."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import torch

from playground.engines.base import Kind
from playground.engines.loading import hardware, quantization
from playground.engines.loading.known_models import KNOWN_IMAGE_MODELS, KNOWN_MODELS, KnownModel
from playground.engines.loading.quantization.schemes import BYTES_PER_WEIGHT
from playground.engines.loading.repository import Repository, split_file_name
from playground.engines.loading.weights import shards_of, tensor_shapes
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions
from playground.status import format_bytes

_KNOWN = {model.name: model for model in (*KNOWN_MODELS, *KNOWN_IMAGE_MODELS)}
_GGUF_BYTES_PER_WEIGHT = {"f32": 4, "f16": 2, "q8_0": 1.06, "q4_k_m": 0.6}
# Embeddings, output layers and convolutions are not quantized. U-Nets have the most of those.
_USUAL_SHARE_QUANTIZED = 7 / 8
_SHARE_QUANTIZED = {"stable-diffusion": 0.5, "sdxl": 0.85, "ddpm": 0.05}
_STEMS = ("model", "diffusion_pytorch_model", "pytorch_model")


@dataclass(frozen=True)
class Outlook:
    bytes_needed: int | None  # an estimate, until it is loaded. None if no local file gives it
    fits: bool | None
    cached: bool
    fits_with: str | None = None  # the mildest quantization with which it would, if it does not

    def __str__(self) -> str:
        size = format_bytes(self.bytes_needed) if self.bytes_needed else None
        fit = {True: "fits", False: f"needs {self.fits_with}" if self.fits_with else "too large", None: None}
        return " · ".join(filter(None, [size, fit[self.fits], "cached" if self.cached else "to download"]))


def outlook_of(name: str, kind: Kind, options: LoadOptions, budget: int | None = None) -> Outlook:
    """Without a `budget` it has the device's."""
    device = hardware.pick_device(options.device)
    dtype = hardware.pick_dtype(options.dtype, device)
    room = budget or hardware.memory_budget(device)
    if kind == "image" and device.type == "cuda":  # its networks can wait in main memory
        room = max(room, hardware.memory_budget(torch.device("cpu")))
    repository, files = _weights_at_hand(name, options.revision)
    if repository and files and name.lower().endswith(".gguf"):
        size = (repository.folder / files[0]).stat().st_size
        return Outlook(size, size <= room, True)
    model = _KNOWN.get(name) or KnownModel(name, "", _count_parameters(repository, files), "")
    if not model.parameters:
        return Outlook(None, None, bool(files))
    if (size := estimated_bytes(model, options.quantization, dtype)) <= room:
        return Outlook(size, True, bool(files))
    fitting = (
        scheme for scheme in quantization.offered(device) if estimated_bytes(model, scheme, dtype) <= room
    )
    return Outlook(size, False, bool(files), next(fitting, None))


def estimated_bytes(model: KnownModel, scheme: str, dtype: torch.dtype) -> int:
    if scheme in _GGUF_BYTES_PER_WEIGHT:
        return int(model.parameters * _GGUF_BYTES_PER_WEIGHT[scheme])
    share = _SHARE_QUANTIZED.get(model.family, _USUAL_SHARE_QUANTIZED)
    saved = share * (dtype.itemsize - BYTES_PER_WEIGHT.get(scheme, dtype.itemsize))
    return int(model.parameters * (dtype.itemsize - saved))


def _weights_at_hand(name: str, revision: str | None) -> tuple[Repository | None, list[str]]:
    """The weight files, or none unless all are here, since a stopped download leaves only some."""
    with suppress(PlaygroundError):
        holder, filename = split_file_name(name, "model")
        repository = Repository(holder, revision=revision)
        if filename:
            return repository, [filename] if repository.holds(filename) else []
        if repository.holds("model_index.json"):
            parts = [f"{part}/" for part in repository.read_json("model_index.json")]
            networks = [
                _weights_in(repository, part) for part in parts if repository.holds(f"{part}config.json")
            ]
            if networks:
                return repository, [file for files in networks for file in files] if all(networks) else []
        elif repository.holds("adapter_config.json") and not _weights_in(repository, ""):
            config = repository.read_json("adapter_config.json")
            base = Repository(str(config.get("base_model_name_or_path")), revision=config.get("revision"))
            return base, _weights_in(base, "")
        return repository, _weights_in(repository, "")
    return None, []


def _weights_in(repository: Repository, folder: str) -> list[str]:
    for stem in _STEMS:
        for extension in ("safetensors", "bin"):
            for variant in ("", ".fp16"):
                for name in (f"{stem}{variant}.{extension}", f"{stem}.{extension}.index{variant}.json"):
                    if repository.holds(folder + name):
                        shards = shards_of(repository, folder + name)
                        return shards if all(map(repository.holds, shards)) else []
    return []


def _count_parameters(repository: Repository | None, files: Iterable[str]) -> int:
    """From the files' headers, or 0 if they have none."""
    with suppress(PlaygroundError):
        if repository and all(Path(file).suffix == ".safetensors" for file in files):
            return sum(prod(shape) for file in files for shape in tensor_shapes(repository, file).values())
    return 0
