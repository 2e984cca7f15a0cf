"""A pipeline from one .safetensors checkpoint, as AUTOMATIC1111 and ComfyUI keep them.

Such a file has no configs or tokenizers, and may lack networks too. Those come from a diffusers repository.
"""

import re
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import torch
from diffusers.loaders import single_file_utils

from playground.engines.images.components import Network, find_networks
from playground.engines.images.loader import PipelineLoader
from playground.engines.loading.adapters.files import is_an_adapter
from playground.engines.loading.clues import Clues
from playground.engines.loading.hardware import BUILDING
from playground.engines.loading.prequantized import already_quantized
from playground.engines.loading.repository import Repository, split_file_name
from playground.engines.loading.weights import tensor_shapes
from playground.errors import ModelUnavailableError, PlaygroundError
from playground.settings.loading import LoadOptions
from playground.status import Progress

# diffusers' names for the kinds of file that it can find the right configs for.
_KINDS = re.compile(
    r"v[12]|inpainting(_v2)?|xl_(base|inpaint)|playground.*|sd3.*|flux-(dev|schnell)|z-image-turbo"
)
# These have the tensors of their kind, and other schedulers.
_CONFIGS_BY_NAME = {
    ("v2", "turbo"): "stabilityai/sd-turbo",
    ("xl_base", "sd_?xl.turbo"): "stabilityai/sdxl-turbo",
}
_ACCEPTED = "Stable Diffusion 1, 2, XL or 3, FLUX.1 or Z-Image-Turbo"
_A_UNET_TENSOR = "model.diffusion_model.input_blocks.0.0.weight"
_OF_AN_ADAPTER = re.compile(r"\.(lora[._]|lokr_|hada_)")
_OF_QUANTIZED_WEIGHTS = re.compile(r"\.(scale_weight|weight_scale|absmax|qweight|comfy_quant)$|scaled_fp8$")


class SingleFileLoader(PipelineLoader):
    def __init__(self, name: str, options: LoadOptions, progress: Progress) -> None:
        holder, filename = split_file_name(name, "model")
        self.name, self._source = name, Repository(holder, progress, options.revision)
        if not self._source.holds(str(filename)):  # with the file at hand, the network is not asked again
            self._source.download(self._source.listing & {"model_index.json"})
        self._filename = self._source.require(str(filename))
        shapes = tensor_shapes(self._source, self._filename)
        self._tensors = {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}
        if any(map(_OF_AN_ADAPTER.search, shapes)):
            raise is_an_adapter(name)
        if any(map(_OF_QUANTIZED_WEIGHTS.search, shapes)):
            raise already_quantized(name)
        super().__init__(self._find_configs(progress), options)
        self.name = name

    def _find_configs(self, progress: Progress) -> Repository:
        if self._source.holds("model_index.json"):
            return self._source
        kind = ""
        with suppress(KeyError, IndexError, UnboundLocalError):  # it raises these for sizes it does not know
            kind = single_file_utils.infer_diffusers_model_type(self._tensors)
        # It takes whatever it does not know for version 1.
        if not _KINDS.fullmatch(kind) or (kind == "v1" and _A_UNET_TENSOR not in self._tensors):
            message = f"{self.name} is not a checkpoint of {_ACCEPTED}. Name the model's folder or hub id."
            raise PlaygroundError(message, "model")
        name = single_file_utils.DIFFUSERS_DEFAULT_PIPELINE_PATHS[kind]["pretrained_model_name_or_path"]
        for (own_kind, pattern), other in _CONFIGS_BY_NAME.items():
            name = other if own_kind == kind and Clues(self._filename).title_has(pattern) else name
        repository = Repository(name, progress)
        try:
            repository.require("model_index.json")
        except ModelUnavailableError as error:
            cure = "Or put its model_index.json and its folders of configs beside the file."
            raise type(error)(f"{self.name} needs the configs of {name}. {error} {cure}", "model") from None
        return repository

    def _find_networks(self, index: dict[str, Any]) -> list[Network]:
        """diffusers gives a single file no safety checker."""
        parts = {name: part for name, part in index.items() if name != "safety_checker"}
        return find_networks(self._repository, parts, configs_only=True)

    def _clues(self) -> Clues:
        return Clues(PurePath(self._filename).name, files=self._repository.name)

    def _revision(self) -> str | None:
        return self._source.revision

    def _stored_apart(self) -> list[Network]:
        return [network for network in self._networks if not self._holds(network)]

    def _holds(self, network: Network) -> bool:
        if network.name in ("unet", "transformer"):
            return True
        if network.name == "vae":
            return any(key.startswith(tuple(single_file_utils.LDM_VAE_KEYS)) for key in self._tensors)
        if "T5" in network.model_class.__name__:
            return bool(single_file_utils.is_t5_in_single_file(self._tensors))
        return bool(single_file_utils.is_clip_model_in_single_file(network.model_class, self._tensors))

    def _assemble(self, device: torch.device) -> Any:
        apart = self._load_networks(self._stored_apart(), device)
        path, configs = self._source.folder / self._filename, self._repository.folder
        try:
            with BUILDING:
                pipeline = self._classes["generate"].from_single_file(
                    str(path), config=str(configs), dtype=self._dtype, local_files_only=True, **apart
                )
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # each converter raises its own
            raise self._mismatch(f"{type(error).__name__}: {error!s:.160}") from error
        for network in self._networks:
            model = getattr(pipeline, network.name).eval().requires_grad_(False)
            if missing := [name for name, weight in model.named_parameters() if weight.is_meta]:
                raise self._mismatch(f"its {network.name} lacks {len(missing)} tensors, such as {missing[0]}")
        if "v_pred" in self._tensors:  # how such files say that they predict velocity; diffusers overlooks it
            changes = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": "ztsnr" in self._tensors}
            pipeline.scheduler = pipeline.scheduler.from_config(pipeline.scheduler.config, **changes)
        return pipeline

    def _mismatch(self, cause: str) -> PlaygroundError:
        message = f"{self.name} does not fit the configs of {self._repository.name} ({cause})."
        return PlaygroundError(f"{message} Download it again, or name the model's diffusers folder.", "model")
