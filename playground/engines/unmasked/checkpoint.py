"""From a transformers checkpoint without a mask token to an engine."""

import sys
from copy import deepcopy
from typing import Any

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging as transformers_logging

from playground.engines import configs, quantization, weights
from playground.engines.base import Engine, ModelInfo, Plan
from playground.engines.hardware import (
    BUILDING,
    device_map,
    memory_budget,
    pick_device,
    pick_dtype,
    return_freed_memory,
)
from playground.engines.repository import Repository
from playground.engines.tokenizer_files import download_tokenizer, load_tokenizer, stop_ids
from playground.engines.unmasked import AUTOREGRESSIVE, GEMMA
from playground.engines.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.settings import LoadOptions

_GEMMA_TYPE = "diffusion_gemma"
# Checkpoints often declare only the end of a text, and not the end of a turn.
_ENDS_OF_TURN = ("<turn|>", "<end_of_turn>", "<|im_end|>", "<|eot_id|>")
_CONTEXT_WITHOUT_POSITIONS = 32_768  # recurrent models declare no limit


def detect(raw: configs.RawConfig) -> str | None:
    kind = str(raw.get("model_type"))
    if kind == _GEMMA_TYPE:
        return GEMMA
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or raw.get("is_encoder_decoder"):
        return None
    # BERT and its kin have a causal class too, which only a decoder's config calls for.
    if configs.has_masked_lm_class(raw) and not (raw.get("is_decoder") or raw.get("causal")):
        return None
    heads = raw.get("architectures") or ["ForCausalLM"]
    writes = any(head.endswith(("CausalLM", "LMHeadModel", "ForConditionalGeneration")) for head in heads)
    return AUTOREGRESSIVE if writes else None


class UnmaskedPlan(Plan):
    def __init__(self, repository: Repository, options: LoadOptions, family: str) -> None:
        self.name, self._repository, self._options, self._family = (
            repository.name,
            repository,
            options,
            family,
        )
        self._device = pick_device(options.device)
        self._dtype = pick_dtype(options.dtype, self._device)
        quantization.check_offered(options.quantization, self._device)
        self._raw = repository.read_json("config.json")
        self._class, self._config = self._class_and_config()
        self.memory_budget = memory_budget(self._device)
        with BUILDING, torch.device("meta"):
            self._skeleton = self._class.from_config(deepcopy(self._config))
        self._convertible = _is_convertible(self._skeleton)
        self.quantizations = quantization.offered(self._device) if self._convertible else ("none",)
        if options.quantization not in self.quantizations:
            message = f"The layers of {self.name} cannot be held as {options.quantization}."
            raise PlaygroundError(
                f"{message} Use quantization {' or '.join(self.quantizations)}.", "quantization"
            )
        self.bytes_needed = self.bytes_as(options.quantization)

    def bytes_as(self, scheme: str) -> int:
        return quantization.bytes_needed(self._skeleton, scheme, self._dtype, self._device)

    def download(self) -> None:
        download_tokenizer(self._repository)
        weights.download_weights(self._repository)

    def load(self) -> Engine[Any]:
        from playground.engines.unmasked.autoregressive import AutoregressiveEngine
        from playground.engines.unmasked.gemma import GemmaEngine

        tokenizer = load_tokenizer(self._repository, self._config)
        vocabulary, text_config = Vocabulary(tokenizer, None), self._config.get_text_config()
        stops = stop_ids(self._repository, self._raw, tokenizer, _ENDS_OF_TURN)
        with BUILDING:
            model = self._load_model()
        positions = getattr(text_config, "max_position_embeddings", None) or _CONTEXT_WITHOUT_POSITIONS
        info = ModelInfo(
            name=self.name,
            family=self._family,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._options.quantization,
            bytes_held=quantization.bytes_held(model),
            revision=self._repository.revision,
            context=min(positions, self._options.max_context or sys.maxsize),
            chats=vocabulary.chats,
        )
        stops = tuple(token for token in stops if 0 <= token < text_config.vocab_size)
        engine = (GemmaEngine if self._family == GEMMA else AutoregressiveEngine)(
            info, model, vocabulary, stops
        )
        engine.quantizations = self.quantizations
        return engine

    def _class_and_config(self) -> tuple[Any, Any]:
        kind = str(self._raw.get("model_type"))
        causal = kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in MODEL_FOR_CAUSAL_LM_MAPPING
        if not (kind == _GEMMA_TYPE if self._family == GEMMA else causal):
            message = f"{self.name} is not of the family {self._family}: its model type is {kind!r}."
            raise PlaygroundError(message, "family")
        if self._raw.get("quantization_config"):
            message = f"{self.name} is already quantized. Name the original, and choose a quantization here."
            raise PlaygroundError(message, "model")
        try:
            config = AutoConfig.from_pretrained(self._repository.folder, trust_remote_code=False)
        except Exception as error:  # each config class raises its own
            raise self._repository.damaged("config.json", str(error)[:120]) from error
        return AutoModelForImageTextToText if self._family == GEMMA else AutoModelForCausalLM, config

    def _load_model(self) -> Any:
        transformers_logging.disable_progress_bar()
        transformers_logging.set_verbosity_error()  # its load report is turned into an error below
        try:
            model, report = self._class.from_pretrained(
                self._repository.folder,
                config=self._config,
                dtype=self._dtype,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                trust_remote_code=False,
                **device_map(self._device, self.bytes_needed),
                **(quantization.while_loading(self._options.quantization) if self._convertible else {}),
            )
        except torch.OutOfMemoryError:
            message = f"The device ran out of memory for {self.name}. Free some, or use quantization."
            raise PlaygroundError(message, "model") from None
        except (RuntimeError, EOFError) as error:
            raise self._repository.damaged("A weight file", str(error).partition(".")[0]) from error
        # Tensors to spare do no harm: many checkpoints carry old buffers, or heads for other tasks.
        if faulty := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
            more = f" and {len(faulty) - 1} more tensors are" if faulty[1:] else " is"
            message = (
                f"{self.name} is not a whole checkpoint: {faulty[0]}{more} missing or of the wrong shape."
            )
            raise PlaygroundError(message, "model")
        return_freed_memory()
        return model.eval().requires_grad_(False)


def _is_convertible(model: torch.nn.Module) -> bool:
    """GPT-2 has no linear layer but its head, and Mamba and its kin read a layer's weight directly."""
    linear = [path for path, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    return len(linear) > 1 and not any(path.endswith(".dt_proj") for path in linear)
