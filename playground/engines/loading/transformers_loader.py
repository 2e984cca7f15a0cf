"""What planning and loading have in common for every checkpoint that transformers holds."""

import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from playground.engines.base import Loader, ModelInfo
from playground.engines.loading import hardware, quantization, spreading, weights
from playground.engines.loading.adapters.files import PEFT_CONFIG, AdapterFiles
from playground.engines.loading.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.engines.loading.prequantized import check_unquantized
from playground.engines.loading.repository import Repository
from playground.engines.loading.tokenizer_files import download_tokenizer, load_tokenizer
from playground.errors import PlaygroundError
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
        self._dtype = pick_dtype(options.dtype, self._device)
        quantization.check_offered(options.quantization, self._device)
        self.memory_budget = memory_budget(self._device)
        self._raw = repository.read_json("config.json")
        check_unquantized(repository, self._raw)
        self._adapters: Sequence[AdapterFiles] = ()
        self._untied: list[tuple[str, str]] = []  # the shared weights that adapters set apart

    def adapt(self, adapters: Sequence[AdapterFiles]) -> None:
        for files in adapters:
            if files.config is None:
                message = f"{files.adapter.name} has no {PEFT_CONFIG}, which a text model's adapter needs."
                raise PlaygroundError(f"{message} Name the folder that peft saved.", "adapter")
        self._adapters = adapters

    def bytes_as(self, scheme: str) -> int:
        if scheme == "none" and not self._is_safe_to_convert:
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
        from playground.engines.loading.adapters.merging import PeftAdapter, same_tensors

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
        with BUILDING, torch.device("meta"):
            self._skeleton = auto_class.from_config(deepcopy(config))
        # GPT-2, for one, has no linear layer but its head.
        has_layers = sum(type(layer) is torch.nn.Linear for layer in self._skeleton.modules()) > 1
        self.quantizations = quantization.offered(self._device) if has_layers else ("none",)
        if self._options.quantization not in self.quantizations:
            raise self._cannot_convert()
        self.bytes_needed = self.bytes_as(self._options.quantization)
        if self._device.type == "cuda":
            self.memory_budget = memory_budget(self._device, max(part.size for part in self._parts()))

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

    def _load_model(self, **options: Any) -> PreTrainedModel:
        scheme = self._options.quantization
        options["device_map"] = self._device_map()
        if self._is_safe_to_convert or scheme != "none":
            options |= quantization.while_loading(scheme)
        with BUILDING:
            model = weights.load_model(
                self._repository, type(self._skeleton), self._config, dtype=self._dtype, **options
            )
        if scheme != "none" and not self._is_safe_to_convert:
            try:
                model(input_ids=torch.ones(1, 2, dtype=torch.long, device=model.device))
            except (RuntimeError, IndexError, AttributeError) as error:
                raise self._cannot_convert() from error
        return model

    def _info(self, model: PreTrainedModel, family: str, context: int, chats: bool) -> ModelInfo:
        return ModelInfo(
            name=self.name,
            family=family,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._options.quantization,
            bytes_held=quantization.bytes_held(model),
            revision=self._repository.revision,
            adapter=list(self._options.adapter),
            requested_revision=self._options.revision,
            context=min(context, self._options.max_context or sys.maxsize),
            chats=chats,
        )

    def _cannot_convert(self) -> PlaygroundError:
        message = f"The layers of {self.name} cannot be quantized. Use quantization none."
        return PlaygroundError(message, "quantization")
