"""From a diffusers repository to an engine."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import diffusers
import torch
import transformers

from playground import process, quantization
from playground.devices import hardware
from playground.devices.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.devices.triton_support import triton_works
from playground.engines.base import ModelInfo
from playground.engines.images import autoencoder, fusing, lora, overflow
from playground.engines.images.components import Holding, Network, find_networks
from playground.engines.images.engine import ImageEngine
from playground.engines.images.families import family_of, published_defaults, resolver_for
from playground.engines.images.offload import Offload, choose_placement
from playground.engines.images.previews import Previewer
from playground.engines.loader import Loader
from playground.errors import PlaygroundError
from playground.models.adapters import AdapterFiles
from playground.models.clues import Clues
from playground.models.repository import Repository
from playground.models.weights import Tensors, unused_notice
from playground.settings.loading import LoadOptions

log = logging.getLogger(__name__)

_TINY_AUTOENCODER_SCALE = 8
_AUTOENCODERS = ("vae", "vqvae", "movq")


class PipelineLoader(Loader):
    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        process.quieten(diffusers, transformers)
        self._repository, self._scheme = repository, options.quantization
        self._options = options
        self._adapters: Sequence[AdapterFiles] = ()
        self._device = pick_device(options.device)
        self.device_type = self._device.type
        quantization.check_offered(self._scheme, self._device)
        if options.family:
            raise PlaygroundError(f"{repository.name} names its own pipeline. Leave family out.", "family")
        self._index = index = repository.read_json("model_index.json")
        self._family, self._classes = family_of(repository.name, index.get("_class_name"))
        self._dtype = self._pick_dtype(options.dtype)
        self._networks = self._find_networks(index)
        if not any(network.name in lora.DENOISERS for network in self._networks):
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
                lora.check_is_a_lora(files)
        for network in self._stored_apart():
            network.download(self._dtype)
        self._tensors()  # so that no other model is unloaded for an adapter that does not fit
        self._tiny = self._fetch_tiny_autoencoder()

    def load(self) -> ImageEngine:
        placement = replace(self.placement, device=self._pick_card())
        engine = self._build(placement)
        may_fuse = self._options.compile and self._family.fuses and placement.offload == "none"
        if may_fuse and "generate" in engine.resolver.tasks and triton_works(placement.device):
            fusing.fuse(engine)
        return engine

    def _pick_dtype(self, name: str) -> torch.dtype:
        dtype = pick_dtype(name, self._device)
        if dtype != torch.float16 or not self._family.overflows_float16:
            return dtype
        if name != "auto":
            message = f"{self._family.name} models overflow in float16. Use dtype auto, bfloat16 or float32."
            raise PlaygroundError(message, "dtype")
        # Old cards emulate bfloat16, which is slower but takes no more memory. Old macOS has none.
        return torch.bfloat16 if self._device.type == "cuda" else torch.float32

    def _pick_card(self) -> torch.device:
        if not self._cards:
            return self._device
        card = max(self._cards, key=hardware.free_on)
        if self.bytes_needed > hardware.free_on(card):
            raise hardware.no_room(self.name, self.bytes_needed, self._device)
        return torch.device("cuda", card)

    def _build(self, placement: Offload) -> ImageEngine:
        tensors, notices = self._tensors()
        home = placement.device if placement.offload == "none" else torch.device("cpu")
        holding, networks = Holding(self._dtype, self._scheme, home, placement.device), {}
        for network in self._networks:
            with BUILDING:
                networks[network.name], spares = network.build(tensors.pop(network.name), holding, self.name)
            notices.append(unused_notice(f"The {network.name}", spares))
            if network.name in _AUTOENCODERS:
                overflow.watch_decoder(networks[network.name])
        pipeline, tiny = self._assemble(networks), self._build_tiny_autoencoder(placement.device)
        pipeline.set_progress_bar_config(disable=True)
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
        spec = self.files.spec
        origin = {
            "model": spec.label,
            "quantization": self._scheme,
            "adapter": [adapter.label for adapter in spec.adapters],
            "revision": self._options.revision,
        }
        return {name: value for name, value in origin.items() if value}

    def _stored_tensors(self) -> tuple[dict[str, Tensors], list[str]]:
        """Each network's tensors, not yet read, and notices of those that belong to none."""
        return {one.name: one.tensors(self._skeletons[one.name]) for one in self._stored_apart()}, []

    def _tensors(self) -> tuple[dict[str, Tensors], list[str]]:
        """The same, with the adapters, which are merged into each tensor as it is read."""
        tensors, notices = self._stored_tensors()
        for files in self._adapters:
            if files.config is None:
                notices.append(lora.merge(files, tensors, self._skeletons, self.name))
            else:
                from playground.models.adapter_merging import PeftAdapter

                denoiser = next(name for name in lora.DENOISERS if name in tensors)
                tensors[denoiser] = PeftAdapter(files, self.name).merged_into(tensors[denoiser])
        return tensors, notices

    def _assemble(self, networks: Mapping[str, Any]) -> Any:
        try:
            return self._classes["generate"].from_pretrained(self._repository.folder, **networks)
        except (OSError, ValueError) as error:
            raise self._repository.damaged("A tokenizer or scheduler file", str(error)) from error

    def _build_tiny_autoencoder(self, device: torch.device) -> Any:
        if (tiny := self._tiny) is None:
            return None
        with BUILDING:
            holding = Holding(self._dtype, "none", device, device)
            return tiny.build(tiny.tensors(tiny.skeleton()), holding, tiny.repository.name)[0].to(device)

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
        return choose_placement(self._device, sizes, layer, card, hardware.budget_beside(self._device))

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
            tiny = Network(Repository.named(name), "tiny autoencoder", diffusers.AutoencoderTiny, "")
            tiny.repository.require("config.json")
            tiny.download(torch.float32)
        except PlaygroundError as error:
            log.info("Previews will be coarse: %s", error)
            return None
        return tiny
