"""The networks that a pipeline is made of: their files, their sizes, and loading them."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import diffusers
import torch
import transformers
from safetensors import SafetensorError

from playground.engines.loading.prequantized import check_unquantized
from playground.engines.loading.repository import Repository
from playground.engines.loading.weights import download_shards
from playground.errors import PlaygroundError

_SMALL_FILES = (".json", ".txt", ".model", ".jinja")
_LAST_CONFIG = "vae/config.json"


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

    @property
    def holds_weights(self) -> bool:
        return any(map(self.repository.holds, self._weight_files(half=False)))

    def skeleton(self) -> torch.nn.Module:
        """The network without weights, for its sizes. Call it under `BUILDING`."""
        filename = f"{self.prefix}config.json"
        config = self.repository.read_json(self.repository.require(filename))
        check_unquantized(self.repository, config)
        try:
            with torch.device("meta"):
                model: torch.nn.Module = (
                    self.model_class.from_config(config)
                    if issubclass(self.model_class, diffusers.ModelMixin)
                    else self.model_class(self.model_class.config_class.from_dict(config))
                )
        except (ValueError, TypeError, KeyError) as error:
            raise self.repository.damaged(filename, str(error)[:120]) from error
        return model

    def download(self, dtype: torch.dtype) -> None:
        half = dtype.itemsize == 2 and not self.repository.is_local
        filename = self.repository.first_of(*self._weight_files(half))
        if filename is None:
            message = f"{self.repository.name} is incomplete: it has no weights for its {self.name}."
            raise PlaygroundError(message, "model")
        download_shards(self.repository, filename)

    def load(self, dtype: torch.dtype) -> torch.nn.Module:
        """On the CPU. Call it under `BUILDING`."""
        filename = self.repository.require(*self._weight_files(half=False))
        try:
            model, report = self.model_class.from_pretrained(
                self.repository.folder / self.prefix,
                dtype=dtype,
                variant="fp16" if ".fp16." in filename else None,
                use_safetensors=".safetensors" in filename,
                output_loading_info=True,
            )
        except (OSError, ValueError, RuntimeError, EOFError, SafetensorError) as error:
            raise self.repository.damaged(filename, str(error).strip()[:120]) from error
        if missing := sorted(report["missing_keys"]):
            raise self.repository.damaged(filename, f"it lacks {len(missing)} tensors, such as {missing[0]}")
        loaded: torch.nn.Module = model.eval().requires_grad_(False)
        return loaded

    def _weight_files(self, half: bool) -> list[str]:
        """Best first. Half-precision files halve the download where the model is held in 16 bits anyway."""
        ours = issubclass(self.model_class, diffusers.ModelMixin)
        safe, pickled = ("diffusion_pytorch_model",) * 2 if ours else ("model", "pytorch_model")
        return [
            self.prefix + name
            for stem, extension in ((safe, "safetensors"), (pickled, "bin"))
            for variant in ((".fp16", "") if half else ("", ".fp16"))
            for name in (f"{stem}{variant}.{extension}", f"{stem}.{extension}.index{variant}.json")
        ]


def find_networks(repository: Repository, index: dict[str, Any], configs_only: bool = False) -> list[Network]:
    """The pipeline's networks. All its files but their weights are fetched on the way."""
    parts = {
        name: _part_class(repository, *entry)
        for name, entry in index.items()
        if isinstance(entry, list) and len(entry) == 2 and entry[0] and not name.startswith("_")
    }
    classes = {name: c for name, c in parts.items() if isinstance(c, type) and issubclass(c, torch.nn.Module)}

    def at_hand() -> list[Network]:
        flat = len(classes) == 1 and not repository.holds(f"{next(iter(classes))}/config.json")
        return [Network(repository, name, c, "" if flat else f"{name}/") for name, c in classes.items()]

    # The weights come last, so that with any of them at hand no small file is missing.
    # A single-file checkpoint needs none of them, and for it the last of the small files says the same.
    if not (
        any(network.holds_weights for network in at_hand())
        or (configs_only and repository.holds(_LAST_CONFIG))
    ):
        paths = [PurePosixPath(name) for name in sorted(repository.listing) if name.endswith(_SMALL_FILES)]
        wanted = [path for path in paths if str(path.parent) in parts and ".index." not in path.name]
        top = [path for path in paths if str(path) in ("config.json", "scheduler_config.json")]
        repository.download(sorted(map(str, wanted + top), key=lambda name: name == _LAST_CONFIG))
    return at_hand()


def _part_class(repository: Repository, library: str, name: str) -> Any:
    libraries = {"diffusers": diffusers, "transformers": transformers}
    module = libraries.get(library) or getattr(diffusers.pipelines, str(library), None)
    if module is None:
        message = f"{repository.name} needs its own code for {name}, which is never run. Name another model."
        raise PlaygroundError(message, "model")
    return getattr(module, str(name), None)  # diffusers knows the new names of renamed processors
