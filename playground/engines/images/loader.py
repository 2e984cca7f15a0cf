"""From a diffusers repository to an engine."""

import logging
from dataclasses import replace
from typing import Any

import diffusers
import torch
import transformers

from playground.engines.base import Loader, ModelInfo
from playground.engines.images.components import Network, find_networks
from playground.engines.images.engine import ImageEngine
from playground.engines.images.families import recognise
from playground.engines.images.offload import Offload, choose_placement
from playground.engines.images.previews import Previewer
from playground.engines.loading import quantization
from playground.engines.loading.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.engines.loading.repository import Repository
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions

log = logging.getLogger(__name__)

_TINY_AUTOENCODER_SCALE = 8


class PipelineLoader(Loader):
    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        for library in (diffusers, transformers):  # what matters in their load reports becomes an error here
            library.utils.logging.disable_progress_bar()
            library.utils.logging.set_verbosity_error()
        self._repository, self._scheme = repository, options.quantization
        self._device = pick_device(options.device)
        self._dtype = pick_dtype(options.dtype, self._device)
        quantization.check_offered(self._scheme, self._device)
        if options.family:
            raise PlaygroundError(f"{repository.name} names its own pipeline. Leave family out.", "family")
        index = repository.read_json("model_index.json")
        self._family, self._classes = recognise(repository.name, index.get("_class_name"))
        self._networks = find_networks(repository, index)
        if not any(network.name in ("unet", "transformer") for network in self._networks):
            raise repository.damaged("model_index.json", "it names no unet or transformer")
        with BUILDING:
            self._skeletons = {network.name: network.skeleton() for network in self._networks}
        self._tiny: Network | None = None
        self.name = repository.name
        self.memory_budget = memory_budget(self._device)
        self.quantizations = quantization.offered(self._device)
        self.placement = self._place(self._scheme)
        self.bytes_needed = self.placement.bytes_on_device

    def bytes_as(self, scheme: str) -> int:
        return self._place(scheme).bytes_on_device

    def download(self) -> None:
        for network in self._networks:
            network.download(self._dtype)
        self._tiny = self._fetch_tiny_autoencoder()

    def load(self) -> ImageEngine:
        networks = {network.name: self._load(network) for network in self._networks}
        try:
            pipeline = self._classes["generate"].from_pretrained(self._repository.folder, **networks)
        except (OSError, ValueError) as error:
            raise self._repository.damaged("A tokenizer or scheduler file", str(error)[:120]) from error
        pipeline.set_progress_bar_config(disable=True)
        with BUILDING:
            tiny = self._tiny.load(self._dtype).to(self._device) if self._tiny else None
        previewer = Previewer(networks.get("vae"), tiny, getattr(pipeline, "vae_scale_factor", 1))
        placement = self.placement
        if placement.offload == "none":
            held = [*networks.values(), *([tiny] if tiny else [])]
            placement = replace(placement, bytes_on_device=sum(map(quantization.bytes_held, held)))
        else:
            log.info("%s is larger than the card, so its %s take turns on it", self.name, placement.offload)
        placement.apply(pipeline)
        info = ModelInfo(
            name=self.name,
            family=self._family.name,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._scheme,
            bytes_held=placement.bytes_on_device,
            kind="image",
            revision=self._repository.revision,
        )
        # A picture that is passed on should not tell where its maker keeps their files.
        title = self._repository.folder.resolve().name if self._repository.is_local else self.name
        engine = ImageEngine(info, title, self._family, pipeline, self._classes, previewer, placement)
        engine.quantizations = self.quantizations
        return engine

    def _load(self, network: Network) -> torch.nn.Module:
        """Each is quantized before the next is read, so that the whole is never held at full size."""
        with BUILDING:
            model = network.load(self._dtype)
        if network.is_quantized and self._scheme != "none":
            quantization.quantize(model, self._scheme, self._device)
        return model

    def _place(self, scheme: str) -> Offload:
        sizes = [
            quantization.bytes_needed(
                self._skeletons[network.name], scheme if network.is_quantized else "none", self._dtype
            )
            for network in self._networks
        ]
        weights = (weight for skeleton in self._skeletons.values() for weight in skeleton.parameters())
        layer = max(weight.numel() for weight in weights) * self._dtype.itemsize if scheme == "none" else None
        card = memory_budget(torch.device(self._device.type, self._device.index or 0))
        return choose_placement(self._device, sizes, layer, card, memory_budget(torch.device("cpu")))

    def _fetch_tiny_autoencoder(self) -> Network | None:
        """The family's, if it reads this model's latents and can be had."""
        name, autoencoder = self._family.tiny_autoencoder, self._skeletons.get("vae")
        if not name or not isinstance(autoencoder, diffusers.AutoencoderKL):
            return None
        config: Any = autoencoder.config
        shape = config.latent_channels, 2 ** (len(config.block_out_channels) - 1)
        if shape != (self._family.latent_channels, _TINY_AUTOENCODER_SCALE) or config.latents_mean:
            return None
        try:
            tiny = Network(Repository(name), "tiny autoencoder", diffusers.AutoencoderTiny, "")
            tiny.repository.require("config.json")
            tiny.download(torch.float32)
        except PlaygroundError as error:
            log.info("Previews will be coarse: %s", error)
            return None
        return tiny
