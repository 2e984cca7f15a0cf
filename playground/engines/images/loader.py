"""From a diffusers repository to an engine."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from playground.engines.base import Loader, ModelInfo
from playground.engines.faults import out_of_memory_loading
from playground.engines.images import autoencoder, lora, overflow
from playground.engines.images.components import Network, find_networks
from playground.engines.images.engine import ImageEngine
from playground.engines.images.families import published_defaults, recognise, resolver_for
from playground.engines.images.offload import Offload, choose_placement
from playground.engines.images.previews import Previewer
from playground.engines.loading import hardware, quantization
from playground.engines.loading.adapters.files import AdapterFiles
from playground.engines.loading.clues import Clues
from playground.engines.loading.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.engines.loading.names import LocalPath, decide
from playground.engines.loading.repository import Repository
from playground.engines.loading.unmapping import unmap
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions

log = logging.getLogger(__name__)

_TINY_AUTOENCODER_SCALE = 8
_AUTOENCODERS = ("vae", "vqvae", "movq")


class PipelineLoader(Loader):
    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        for library in (diffusers, transformers):  # what matters in their load reports becomes an error here
            library.utils.logging.disable_progress_bar()
            library.utils.logging.set_verbosity_error()
        self._repository, self._scheme = repository, options.quantization
        self._options = options
        self._adapters: Sequence[AdapterFiles] = ()
        self._device = pick_device(options.device)
        self._dtype = pick_dtype(options.dtype, self._device)
        quantization.check_offered(self._scheme, self._device)
        if options.family:
            raise PlaygroundError(f"{repository.name} names its own pipeline. Leave family out.", "family")
        self._index = index = repository.read_json("model_index.json")
        self._family, self._classes = recognise(repository.name, index.get("_class_name"))
        self._networks = self._find_networks(index)
        if not any(network.name in ("unet", "transformer") for network in self._networks):
            raise repository.damaged("model_index.json", "it names no unet or transformer")
        with BUILDING:
            self._skeletons = {network.name: network.skeleton() for network in self._networks}
        self._tiny: Network | None = None
        self.name = repository.name
        self._cards = hardware.cards_of(self._device) if self._device.type == "cuda" else []
        self.memory_budget = memory_budget(self._device, largest_part=0)
        self.quantizations = quantization.offered(self._device)
        self.placement = self._place(self._scheme)
        self.bytes_needed = self.placement.bytes_on_device

    def adapt(self, adapters: Sequence[AdapterFiles]) -> None:
        self._adapters = adapters

    def bytes_as(self, scheme: str) -> int:
        return self._place(scheme).bytes_on_device

    def check_fits(self, budget: int) -> None:
        """A pipeline runs on one card, however many there are. Only --max-memory can ask for more of it."""
        if self._cards and budget <= self.memory_budget:
            budget = min(budget, max(map(hardware.capacity_of, self._cards)))
        super().check_fits(budget)

    def has_room(self) -> bool:
        return not self._cards or self.bytes_needed <= max(map(hardware.room_on, self._cards))

    def download(self) -> None:
        for files in self._adapters:
            files.download()
            if files.config is None:
                lora.count_layers(files)
        for network in self._stored_apart():
            network.download(self._dtype)
        self._tiny = self._fetch_tiny_autoencoder()

    def load(self) -> ImageEngine:
        placement = replace(self.placement, device=self._pick_card())
        try:
            return self._build(placement)
        except torch.OutOfMemoryError:
            raise out_of_memory_loading(self.name) from None

    def _pick_card(self) -> torch.device:
        if not self._cards:
            return self._device
        card = max(self._cards, key=hardware.free_on)
        if self.bytes_needed > hardware.free_on(card):
            raise hardware.no_room(self.name, self.bytes_needed, self._device)
        return torch.device("cuda", card)

    def _build(self, placement: Offload) -> ImageEngine:
        pipeline = self._assemble(placement.device)
        with BUILDING:
            notices = [lora.merge(pipeline, files, self._repository.name) for files in self._adapters]
        networks = {network.name: getattr(pipeline, network.name) for network in self._networks}
        for network in self._networks:
            if self._adapters or network not in self._stored_apart():  # else it was, as it was read
                self._quantize(network, networks[network.name], placement.device)
            if network.name in _AUTOENCODERS:
                overflow.watch_decoder(networks[network.name])
        pipeline.set_progress_bar_config(disable=True)
        with BUILDING:
            tiny = self._tiny.load(self._dtype).to(placement.device) if self._tiny else None
        if placement.device.type == "cpu" or placement.offload != "none":  # else they are copied to the card
            for model in [*networks.values(), *([tiny] if tiny else [])]:
                unmap(model)
        previewer = Previewer(networks.get("vae"), tiny, getattr(pipeline, "vae_scale_factor", 1))
        if placement.offload == "none":
            held = [*networks.values(), *([tiny] if tiny else [])]
            placement = replace(placement, bytes_on_device=sum(map(quantization.bytes_held, held)))
        if notice := " ".join(filter(None, [*notices, placement.notice])):
            log.warning("%s: %s", self.name, notice)
        placement.apply(pipeline)
        info = ModelInfo(
            name=self.name,
            family=self._family.name,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._scheme,
            bytes_held=placement.bytes_on_device,
            kind="image",
            revision=self._revision(),
            notice=notice or None,
            adapter=list(self._options.adapter),
            requested_revision=self._options.revision,
        )
        resolver = resolver_for(self._family, published_defaults(self._clues()), pipeline, self._classes)
        engine = ImageEngine(
            info, self._origin(), self._family, resolver, pipeline, self._classes, previewer, placement
        )
        engine.quantizations = self.quantizations
        return engine

    def _find_networks(self, index: dict[str, Any]) -> list[Network]:
        return find_networks(self._repository, index)

    def _stored_apart(self) -> list[Network]:
        """The networks that have files of their own in the repository."""
        return self._networks

    def _clues(self) -> Clues:
        return Clues.of(self._repository, self._index)

    def _revision(self) -> str | None:
        return self._repository.revision

    def _origin(self) -> dict[str, Any]:
        """For a picture that is passed on, which should not tell where its maker keeps their files."""
        is_path = isinstance(decide(self.name), LocalPath)
        origin = {
            "model": Path(self.name).resolve().name if is_path else self.name,
            "quantization": self._scheme,
            "adapter": [
                files.title for files in self._adapters if str(files.adapter) in self._options.adapter
            ],
            "revision": self._options.revision,
        }
        return {name: value for name, value in origin.items() if value}

    def _assemble(self, device: torch.device) -> Any:
        networks = self._load_networks(self._networks, device)
        try:
            return self._classes["generate"].from_pretrained(self._repository.folder, **networks)
        except (OSError, ValueError) as error:
            raise self._repository.damaged("A tokenizer or scheduler file", str(error)[:120]) from error

    def _load_networks(self, networks: Sequence[Network], device: torch.device) -> dict[str, torch.nn.Module]:
        """Each is quantized before the next is read, unless adapters have to be merged first."""
        loaded = {}
        for network in networks:
            with BUILDING:
                loaded[network.name] = network.load(self._dtype)
            if not self._adapters:
                self._quantize(network, loaded[network.name], device)
        return loaded

    def _quantize(self, network: Network, model: torch.nn.Module, device: torch.device) -> None:
        """Its layers visit the card for that one at a time."""
        if network.is_quantized and self._scheme != "none":
            quantization.quantize(model, self._scheme, device)

    def _place(self, scheme: str) -> Offload:
        sizes = [
            quantization.bytes_needed(
                self._skeletons[network.name],
                scheme if network.is_quantized else "none",
                self._dtype,
                self._device,
            )
            for network in self._networks
        ]
        weights = (weight for skeleton in self._skeletons.values() for weight in skeleton.parameters())
        layer = max(weight.numel() for weight in weights) * self._dtype.itemsize if scheme == "none" else None
        working = autoencoder.working_memory(self._skeletons.get("vae"), self._dtype)
        card = max((hardware.capacity_of(card, working) for card in self._cards), default=0)
        return choose_placement(self._device, sizes, layer, card, memory_budget(torch.device("cpu")))

    def _fetch_tiny_autoencoder(self) -> Network | None:
        """The family's, if it reads this model's latents and can be had."""
        name, full = self._family.tiny_autoencoder, self._skeletons.get("vae")
        if not name or not isinstance(full, diffusers.AutoencoderKL):
            return None
        config: Any = full.config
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
