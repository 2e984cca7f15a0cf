"""How large a model is, whether it fits and whether it is here, without the network or a load."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

import torch

from playground import quantization
from playground.devices import hardware
from playground.errors import PlaygroundError
from playground.models import pipeline_files
from playground.models.catalogue import KNOWN_IMAGE_MODELS, KNOWN_MODELS, KnownModel
from playground.models.pipeline_files import weights_at_hand
from playground.models.repository import Repository
from playground.models.spec import ModelSpec, Source
from playground.models.weights import tensor_shapes
from playground.quantization.schemes import BYTES_PER_WEIGHT
from playground.status import format_bytes

_KNOWN = {model.name: model for model in (*KNOWN_MODELS, *KNOWN_IMAGE_MODELS)}
_GGUF_BYTES_PER_WEIGHT = {"f32": 4, "f16": 2, "q8_0": 1.06, "q4_k_m": 0.6}
# Embeddings, output layers and convolutions are not quantized. U-Nets have the most of those.
_USUAL_SHARE_QUANTIZED = 7 / 8
_SHARE_QUANTIZED = {
    "ddpm": 0.05,
    "stable-diffusion": 0.38,
    "sdxl": 0.84,
    "flux2-klein": 0.9,
    "z-image": 0.95,
    "sd3": 0.96,
    "qwen-image": 0.97,
    "flux": 0.98,
}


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


def outlook_of(spec: ModelSpec, kind: str, budget: int | None = None) -> Outlook:
    """Without a `budget` it has the device's."""
    name, options = spec.source.place, spec.options
    device = hardware.pick_device(options.device)
    dtype = hardware.pick_dtype(options.dtype, device)
    room = budget or hardware.memory_budget(device)
    if kind == "image":  # its networks can wait in main memory
        room = max(room, hardware.budget_beside(device))
    repository, files = _find_weights(spec.source, options.revision)
    if repository and files and spec.is_gguf_file and kind == "text":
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


def _find_weights(source: Source, revision: str | None) -> tuple[Repository | None, list[str]]:
    """The weight files, or none unless all are here, since a stopped download leaves only some."""
    with suppress(PlaygroundError):
        repository, filename = Repository(source, revision=revision), source.filename
        if filename:
            return repository, [filename] if repository.holds(filename) else []
        if repository.holds("model_index.json"):
            index = repository.read_json("model_index.json")
            folders = pipeline_files.network_folders(repository, index)
            if folders.keys() & {"unet", "transformer"}:  # DiffusionGemma has an index too
                networks = [weights_at_hand(repository, folder) for folder in folders.values()]
                is_whole = all(networks) and not pipeline_files.missing_small_file(repository, index)
                return repository, [file for files in networks for file in files] if is_whole else []
        elif repository.holds("adapter_config.json") and not weights_at_hand(repository, ""):
            config = repository.read_json("adapter_config.json")
            base = Repository(
                Source.parse(str(config.get("base_model_name_or_path"))), revision=config.get("revision")
            )
            return base, weights_at_hand(base, "")
        return repository, weights_at_hand(repository, "")
    return None, []


def _count_parameters(repository: Repository | None, files: Iterable[str]) -> int:
    """From the files' headers, or 0 if they have none."""
    with suppress(PlaygroundError):
        if repository and all(Path(file).suffix == ".safetensors" for file in files):
            return sum(prod(shape) for file in files for shape in tensor_shapes(repository, file).values())
    return 0
