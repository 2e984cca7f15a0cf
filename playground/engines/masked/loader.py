"""From a transformers checkpoint of a masked family to an engine."""

import logging
import re
from dataclasses import replace
from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedModel

from playground.engines.masked import families
from playground.engines.masked.attention import attention_for
from playground.engines.masked.detection import Detected, detect
from playground.engines.masked.engine import MaskedEngine
from playground.engines.masked.step_paths import choose_step_path
from playground.engines.text.vocabulary import Vocabulary
from playground.engines.transformers_loader import TransformersLoader
from playground.errors import PlaygroundError
from playground.models import weights
from playground.models.clues import TRAINING_ARGUMENTS, Clues
from playground.models.compressed import Entry
from playground.models.gguf_offer import gguf_types_for
from playground.models.repository import Repository
from playground.models.tokenizers import stop_ids
from playground.quantization.stored import StoredWeight
from playground.settings.loading import LoadOptions

log = logging.getLogger(__name__)


class MaskedLoader(TransformersLoader):
    _engine_class = MaskedEngine

    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        super().__init__(repository, options)
        self._clues = Clues.of(repository, self._raw)
        self._family, self._doubt = (
            Detected(families.named(options.family))
            if options.family
            else detect(self._raw, repository.name, self._clues)
        )
        try:
            config = self._family.stock_config(self._raw)
        except KeyError as error:
            message = f"{repository.name} is not a {self._family.name} model: its config.json lacks {error}."
            raise PlaygroundError(message, "model") from None
        self._attention = attention_for(config)
        self._measure(AutoModelForMaskedLM if self._family.head == "masked" else AutoModelForCausalLM, config)

    def load(self) -> MaskedEngine:
        tokenizer = self._load_tokenizer(self._family.tokenizer_class)
        family = self._family_with(tokenizer)
        if family.traits.block_causal and (block_length := self._trained_block_length()):
            family = replace(family, defaults={**family.defaults, "block_length": block_length})
        tokenizer.chat_template = tokenizer.chat_template or family.chat_template
        mask_id = self._mask_id(tokenizer)
        vocabulary = Vocabulary(tokenizer, mask_id, family.thinks, family.needs_bos)
        stops = stop_ids(self._repository, self._raw, tokenizer, family.stop_tokens)
        ids = family.special_ids(mask_id, stops, vocabulary.markers, self._config.vocab_size)

        tensors = self._adapted_tensors()
        if (split := family.split_tensors) and not self._is_prequantized:
            stored = tensors or weights.mapped_tensors(self._repository)
            tensors = split({name: tensor[...] for name, tensor in stored.items()}, self._config)
        model = self._load_model(
            state_dict=tensors,
            key_mapping=dict(family.tensor_names) or None,
            attn_implementation=self._attention,
        )
        info = self._info(model, family.name, _context(model, tokenizer), vocabulary.chats)
        if self._doubt:
            log.warning(self._doubt)
            info = info.noting(self._doubt)
        path, size = choose_step_path(model, self._options), self._config.vocab_size
        engine = self._engine_class(path.noted_on(info), family, path.denoiser, vocabulary, ids, size)
        as_gguf = () if self._is_prequantized else gguf_types_for(family.name, self._config.model_type)
        engine.quantizations = self.quantizations + as_gguf
        return engine

    def _as_stock(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        renamed: dict[str, Any] = {self._stock_name(name): entry for name, entry in entries.items()}
        if not (split := self._family.split_tensors):
            return renamed
        # A weight that stays quantized can be cut as a tensor can.
        is_cut = re.compile(r"query_key_value|experts\.\w+_proj$").search
        read = {k: v[...] for k, v in renamed.items() if is_cut(k) and not isinstance(v, StoredWeight)}
        return dict(split(renamed | read, self._config))

    def _stock_name(self, name: str) -> str:
        return weights.renamed(name, self._family.tensor_names)

    def _family_with(self, tokenizer: Any) -> families.Family:
        """A ModernBERT whose tokenizer has a chat template is a chat model, whatever its name."""
        if not self._options.family and self._config.model_type == "modernbert" and tokenizer.chat_template:
            return families.named("modernbert-chat")
        return self._family if self.is_tuned else families.with_writing_aids(self._family, self._clues.title)

    @property
    def is_tuned(self) -> bool:
        """Whether its files show that it was trained further, whatever it is called."""
        return bool(self._adapters) or self._repository.holds(TRAINING_ARGUMENTS)

    def _trained_block_length(self) -> int | None:
        """SDAR's variants declare it, or end their names with it, as in -b32."""
        in_name = Clues(self._clues.title).number(r"-b(\d+)$") or self._clues.number(r"sdar[\w.-]*-b(\d+)\b")
        return in_name or self._raw.get("block_size") or self._raw.get("bd_size")

    def _mask_id(self, tokenizer: Any) -> int:
        by_name = tokenizer.get_added_vocab().get(self._family.mask_token)
        for mask_id in (self._raw.get("mask_token_id"), tokenizer.mask_token_id, by_name):
            if mask_id is not None:
                return int(mask_id)
        raise PlaygroundError(
            f"{self._repository.name} is not a diffusion model: it has no mask token.", "model"
        )


def _context(model: PreTrainedModel, tokenizer: Any) -> int:
    positions: int = getattr(model.config, "max_position_embeddings", None) or tokenizer.model_max_length
    # RoBERTa and its kin start counting positions after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = getattr(table, "padding_idx", None)
    return positions if reserved is None else positions - int(reserved) - 1
