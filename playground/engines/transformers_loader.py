"""What planning and loading have in common for every checkpoint that transformers holds."""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from playground import quantization
from playground.devices import hardware, spreading
from playground.devices.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.engines.base import ModelInfo
from playground.engines.loader import Loader
from playground.errors import PlaygroundError
from playground.models import weights
from playground.models.adapters import PEFT_CONFIG, AdapterFiles
from playground.models.compressed import Compression, Entry, with_experts_joined
from playground.models.prequantized import check_unquantized
from playground.models.repository import Repository
from playground.models.tokenizers import download_tokenizer, load_tokenizer
from playground.quantization.matrices import kernel_failures
from playground.quantization.stored import StoredWeight
from playground.settings.loading import LoadOptions

# Some architectures read a layer's weight without calling the layer. These are known not to, so they
# are packed for speed unasked; any other is converted only on request, and tried before it is used.
_SAFE_TO_CONVERT = frozenset(
    (
        "llama",
        "mistral",
        "ministral3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "glm4_moe",
        "diffusion_gemma",
        "modernbert",
        "bert",
        "roberta",
    )
)


class TransformersLoader(Loader):
    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        self.name, self._repository, self._options = repository.name, repository, options
        self._device = pick_device(options.device)
        self.device_type = self._device.type
        self._dtype = pick_dtype(options.dtype, self._device)
        quantization.check_offered(options.quantization, self._device)
        self.memory_budget = memory_budget(self._device)
        self._raw = self._read_config()
        self._compression = Compression.declared_in(self._raw)
        if not self._compression:
            check_unquantized(repository, self._raw)
        elif options.quantization != "none":
            message = (
                f"{self.name} is {self._compression.kind} already, and cannot become {options.quantization}."
            )
            raise PlaygroundError(f"{message} Set quantization to none.", "quantization")
        self._adapters: Sequence[AdapterFiles] = ()
        self._spares: list[str] = []  # the tensors that the model has no place for
        self._untied: list[tuple[str, str]] = []  # the shared weights that adapters set apart

    def adapt(self, adapters: Sequence[AdapterFiles]) -> None:
        if self._is_prequantized:
            message = f"An adapter cannot be merged into {self.name}, which is quantized already."
            raise PlaygroundError(f"{message} Name the checkpoint that it was made from.", "adapter")
        for files in adapters:
            if files.config is None:
                message = f"{files.adapter.name} has no {PEFT_CONFIG}, which a text model's adapter needs."
                raise PlaygroundError(f"{message} Name the folder that peft saved.", "adapter")
        self._adapters = adapters

    def bytes_as(self, scheme: str) -> int:
        if scheme == "none" and not (self._is_safe_to_convert or self._is_prequantized):
            return int(self._skeleton.num_parameters()) * self._dtype.itemsize
        return quantization.bytes_needed(self._skeleton, scheme, self._dtype, self._device)

    def has_room(self) -> bool:
        return self._device.type != "cuda" or self._plan(hardware.room_on) is not None

    def download(self) -> None:
        for files in self._adapters:
            files.download()
        download_tokenizer(self._repository)
        weights.download_weights(self._repository)
        self._adapted_tensors()  # so that no other model is unloaded for an adapter that does not fit
        if self._is_prequantized:
            self._size_by_files()

    def _read_config(self) -> dict[str, Any]:
        return self._repository.read_json("config.json")

    @property
    def _is_prequantized(self) -> bool:
        return self._compression is not None

    def _stored_entries(self) -> dict[str, Entry]:
        """The tensors of a checkpoint that is quantized already, under the stock class's names."""
        assert self._compression
        shards = weights.download_weights(self._repository)
        stored = {
            k: v for shard in shards for k, v in weights.stored_tensors(self._repository, shard).items()
        }
        return with_experts_joined(self.name, self._as_stock(self._compression.gather(self.name, stored)))

    def _as_stock(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        return entries

    def _kept_quantized(self, entries: Mapping[str, Entry]) -> dict[str, StoredWeight]:
        """Those of layers whose matrices all came quantized. The others are widened as they load."""
        shapes = quantization.shapes_of_layers(self._skeleton)
        stored = {k: v for k, v in entries.items() if isinstance(v, StoredWeight) and k in shapes}
        partly = {name.rpartition(".")[0] for name in shapes.keys() - stored.keys()}
        return {name: weight for name, weight in stored.items() if name.rpartition(".")[0] not in partly}

    def _size_by_files(self) -> None:
        kept = self._kept_quantized(self._stored_entries())
        self._note_sizes({name: weight.bytes_held for name, weight in kept.items()})

    def _note_sizes(self, stored: Mapping[str, int]) -> None:
        """`stored` has the bytes of the weights that stay as their file has them."""
        for name, weight in self._skeleton.named_parameters(remove_duplicate=False):
            if name not in self._skeleton.all_tied_weights_keys:
                weight.stored_bytes = stored.get(name)
        self.bytes_needed = self.bytes_as(self._options.quantization)
        if self._device.type == "cuda":
            self.memory_budget = memory_budget(self._device, max(part.size for part in self._parts()))

    def _load_tokenizer(self, class_name: str = "AutoTokenizer") -> Any:
        """With the chat template that an adapter was trained on, if it brings one."""
        tokenizer = load_tokenizer(self._repository, self._config, class_name)
        for files in self._adapters:
            tokenizer.chat_template = files.chat_template or tokenizer.chat_template
        return tokenizer

    def _adapted_tensors(self) -> dict[str, Any] | None:
        """The checkpoint's, if there are adapters. Each is merged as `[...]` reads it."""
        if not self._adapters:
            return None
        from playground.models.adapter_merging import PeftAdapter, same_tensors

        tensors: dict[str, Any] = weights.mapped_tensors(self._repository)
        transposed = [path for path, layer in self._skeleton.named_modules() if isinstance(layer, Conv1D)]
        adapters = [PeftAdapter(files, self._repository.name, transposed) for files in self._adapters]
        # In training, a layer's adapter does not reach another layer with the same weight. So each gets a
        # tensor of its own, and transformers leaves them untied once they differ.
        tied = self._skeleton.all_tied_weights_keys.items()
        self._untied = [pair for pair in tied if any(one.touches(name) for one in adapters for name in pair)]
        for pair in self._untied:
            stored = [same_tensors(name, tensors) for name in pair]
            missing = [name for name, found in zip(pair, stored, strict=True) if not found]
            tensors |= {name: tensors[other] for name in missing for found in stored for other in found}
        for adapter in adapters:
            tensors = adapter.merged_into(tensors)
        return tensors

    def _measure(self, auto_class: Any, config: PreTrainedConfig) -> None:
        """Build the model without weights, for its sizes."""
        self._config, self._is_safe_to_convert = config, config.model_type in _SAFE_TO_CONVERT
        vars(config).pop("quantization_config", None)  # or transformers would look for that method's package
        with BUILDING, torch.device("meta"):
            self._skeleton = auto_class.from_config(deepcopy(config))
        # GPT-2, for one, has no linear layer but its head.
        has_layers = sum(type(layer) is torch.nn.Linear for layer in self._skeleton.modules()) > 1
        can_convert = has_layers and not self._is_prequantized
        self.quantizations = quantization.offered(self._device) if can_convert else ("none",)
        if self._options.quantization not in self.quantizations:
            raise self._cannot_convert()
        self._note_sizes(self._compression.expected_sizes(self._skeleton) if self._compression else {})

    def _parts(self) -> list[spreading.Part]:
        def size_of(module: torch.nn.Module) -> int:
            return quantization.bytes_needed(module, self._options.quantization, self._dtype, self._device)

        return spreading.parts_of(self._skeleton, self.bytes_needed, size_of)

    def _plan(self, room_on: Callable[[int], int]) -> dict[str, Any] | None:
        """The emptiest card if the weights fit on it, else all the cards."""
        room = {card: room_on(card) for card in hardware.cards_of(self._device)}
        emptiest = max(room, key=room.__getitem__)
        if self.bytes_needed <= room[emptiest]:
            return {"": torch.device("cuda", emptiest)}
        return spreading.spread(self._parts(), room)

    def _device_map(self) -> dict[str, Any]:
        if self._device.type != "cuda":
            return {"": self._device}
        # With --max-memory, weights may take what is otherwise kept free.
        plan = self._plan(hardware.room_on) or self._plan(hardware.free_on)
        if plan is None:
            raise hardware.no_room(self.name, self.bytes_needed, self._device)
        return plan

    def _load_model(self, allows_spares: bool = False, **options: Any) -> PreTrainedModel:
        scheme = self._options.quantization
        options |= {"device_map": self._device_map(), "spares": self._spares if allows_spares else None}
        if self._is_prequantized:
            options |= self._prequantized_options()
        # With a quantizer, transformers reads on one thread, as Apple's GPU needs.
        elif self._is_safe_to_convert or scheme != "none" or self._device.type == "mps":
            options |= quantization.while_loading(scheme)
        with BUILDING:
            model = weights.load_model(
                self._repository, type(self._skeleton), self._config, dtype=self._dtype, **options
            )
        if (scheme != "none" or self._is_prequantized) and not self._is_safe_to_convert:
            try:
                model(input_ids=torch.ones(1, 2, dtype=torch.long, device=model.device))
            except (RuntimeError, IndexError, AttributeError) as error:
                raise self._cannot_convert() from error
        return model

    def _prequantized_options(self) -> dict[str, Any]:
        entries = self._stored_entries()
        kept, tensors = self._kept_quantized(entries), dict(entries)
        for name, entry in entries.items():
            if isinstance(entry, StoredWeight):
                widened = weights.Pending(entry.shape, partial(entry.widened, self._dtype))
                tensors[name] = torch.empty(0) if name in kept else widened
        return {"state_dict": tensors, "key_mapping": None} | quantization.while_loading("none", stored=kept)

    def _info(self, model: PreTrainedModel, family: str, context: int, chats: bool) -> ModelInfo:
        notices = weights.unused_notice("The checkpoint", self._spares), *kernel_failures(model, self._dtype)
        return ModelInfo(
            name=self.name,
            family=family,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._options.quantization,
            bytes_held=quantization.bytes_held(model),
            revision=self._repository.revision,
            requested_revision=self._options.revision,
            context=min(context, self._options.max_context or sys.maxsize),
            chats=chats,
            notice=" ".join(filter(None, notices)) or None,
        )

    def _cannot_convert(self) -> PlaygroundError:
        message = f"The layers of {self.name} cannot be quantized. Use quantization none."
        return PlaygroundError(message, "quantization")
