"""From a transformers checkpoint of a masked family to an engine."""

import sys
from pathlib import PurePath
from typing import Any

import transformers
from transformers import PreTrainedModel

from playground.engines import families, weights
from playground.engines.base import ModelInfo, Plan
from playground.engines.hardware import BUILDING, memory_budget, pick_device, pick_dtype
from playground.engines.masked import MaskedEngine
from playground.engines.repository import WEIGHT_FILES, Repository
from playground.engines.torch_denoiser import TorchDenoiser
from playground.engines.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.sampling.sampler import SpecialIds
from playground.settings import LoadOptions

_VOCABULARY_FILES = ("vocab.json", "vocab.txt", "sentencepiece.bpe.model", "spiece.model", "spm.model")
_SIDE_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


class CheckpointPlan(Plan):
    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        self._repository, self._options = repository, options
        self._device = pick_device(options.device)
        self._dtype = pick_dtype(options.dtype, self._device)
        self._raw = repository.read_json("config.json")
        title = repository.folder.resolve().name if repository.is_local else PurePath(repository.name).name
        self._family = (
            families.named(options.family)
            if options.family
            else families.detect(self._raw, repository.name, title)
        )
        try:
            self._config = self._family.stock_config(self._raw)
        except KeyError as error:
            message = f"{repository.name} is not a {self._family.name} model: its config.json lacks {error}."
            raise PlaygroundError(message, "model") from None
        self.name = repository.name
        self.memory_budget = memory_budget(self._device)
        self.bytes_needed = (
            weights.skeleton(self._family, self._config).num_parameters() * self._dtype.itemsize
        )

    def download(self) -> None:
        repository = self._repository
        # The weights come last, so that with them at hand nothing else is missing.
        if not (any(map(repository.holds, WEIGHT_FILES)) and self._holds_vocabulary()):
            whole = "tokenizer.json" in repository.listing
            wanted = ["tokenizer.json"] if whole else [*_VOCABULARY_FILES, "merges.txt", "bpe.codes"]
            repository.download(name for name in (*_SIDE_FILES, *wanted) if name in repository.listing)
        if not self._holds_vocabulary():
            raise PlaygroundError(
                f"{repository.name} is incomplete: it has no tokenizer.json or vocabulary.", "model"
            )
        weights.download_weights(repository)

    def load(self) -> MaskedEngine:
        tokenizer = self._load_tokenizer()
        family = self._family
        if not self._options.family and self._config.model_type == "modernbert" and tokenizer.chat_template:
            family = families.named("modernbert-chat")
        tokenizer.chat_template = tokenizer.chat_template or family.chat_template
        mask_id = self._mask_id(tokenizer)
        vocabulary = Vocabulary(tokenizer, mask_id)
        if family.writes_special_tokens:
            ids = SpecialIds(mask_id, self._stop_ids(tokenizer, family), barred=(mask_id,))
        else:
            ids = SpecialIds(
                mask_id, (), barred=tuple(i for i in vocabulary.markers if i < self._config.vocab_size)
            )

        with BUILDING:
            model = weights.load_model(self._repository, family, self._config, self._device, self._dtype)
        info = ModelInfo(
            name=self._repository.name,
            family=family.name,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            quantization=self._options.quantization,
            bytes_held=model.get_memory_footprint(),
            revision=self._repository.revision,
            context=min(_context(model, tokenizer), self._options.max_context or sys.maxsize),
            chats=vocabulary.chats,
        )
        return MaskedEngine(info, family, TorchDenoiser(model), vocabulary, ids, self._config.vocab_size)

    def _holds_vocabulary(self) -> bool:
        return any(map(self._repository.holds, ("tokenizer.json", *_VOCABULARY_FILES)))

    def _load_tokenizer(self) -> Any:
        loader = getattr(transformers, self._family.tokenizer_class)
        try:
            return loader.from_pretrained(
                self._repository.folder, config=self._config, trust_remote_code=False
            )
        except ImportError as error:
            raise PlaygroundError(
                f"The tokenizer of {self._repository.name} needs a package: {error}"
            ) from None
        except Exception as error:  # the tokenizers library raises nothing more specific
            raise self._repository.damaged("The tokenizer", str(error)[:120]) from error

    def _mask_id(self, tokenizer: Any) -> int:
        by_name = tokenizer.get_added_vocab().get(self._family.mask_token)
        for mask_id in (self._raw.get("mask_token_id"), tokenizer.mask_token_id, by_name):
            if mask_id is not None:
                return int(mask_id)
        raise PlaygroundError(
            f"{self._repository.name} is not a diffusion model: it has no mask token.", "model"
        )

    def _stop_ids(self, tokenizer: Any, family: families.Family) -> tuple[int, ...]:
        declared = [self._raw.get("eos_token_id"), tokenizer.eos_token_id, tokenizer.pad_token_id]
        if self._repository.holds("generation_config.json"):
            declared.append(self._repository.read_json("generation_config.json").get("eos_token_id"))
        declared += map(tokenizer.get_added_vocab().get, family.stop_tokens)
        ids = {token for entry in declared for token in (entry if isinstance(entry, list) else [entry])}
        return tuple(sorted(token for token in ids if token is not None and token < self._config.vocab_size))


def _context(model: PreTrainedModel, tokenizer: Any) -> int:
    positions: int = getattr(model.config, "max_position_embeddings", None) or tokenizer.model_max_length
    # RoBERTa and its kin start counting positions after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    return positions if reserved is None else positions - int(reserved) - 1
