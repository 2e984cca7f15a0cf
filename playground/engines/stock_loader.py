"""From a transformers checkpoint without a mask token to an engine."""

from typing import Any

from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from playground.engines.autoregressive import AutoregressiveEngine
from playground.engines.base import AUTOREGRESSIVE, GEMMA, Engine, ModelInfo
from playground.engines.masked import configs
from playground.engines.masked.detection import check_is_autoregressive
from playground.engines.text.vocabulary import Vocabulary
from playground.engines.transformers_loader import TransformersLoader
from playground.errors import PlaygroundError
from playground.models.clues import Clues
from playground.models.repository import Repository
from playground.models.tokenizers import stop_ids
from playground.settings.loading import LoadOptions

GEMMA_TYPE = "diffusion_gemma"
# Checkpoints often declare only the end of a text, and not the end of a turn.
_ENDS_OF_TURN = ("<turn|>", "<|tool_response>", "<end_of_turn>", "<|im_end|>", "<|eot_id|>")
_CONTEXT_WITHOUT_POSITIONS = 32_768  # recurrent models declare no limit


def stock_family_of(raw: configs.RawConfig) -> str | None:
    kind = str(raw.get("model_type"))
    if kind == GEMMA_TYPE:
        return GEMMA
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or raw.get("is_encoder_decoder"):
        return None
    # BERT and its kin have a causal class too, which only a decoder's config calls for.
    if configs.has_masked_lm_class(raw) and not (raw.get("is_decoder") or raw.get("causal")):
        return None
    heads = raw.get("architectures") or ["ForCausalLM"]
    writes = any(head.endswith(("CausalLM", "LMHeadModel", "ForConditionalGeneration")) for head in heads)
    return AUTOREGRESSIVE if writes else None


class StockLoader(TransformersLoader):
    """The autoregressive baseline's, and the base of DiffusionGemma's."""

    _family = AUTOREGRESSIVE

    def __init__(self, repository: Repository, options: LoadOptions) -> None:
        super().__init__(repository, options)
        if self._family == AUTOREGRESSIVE and not options.family:
            check_is_autoregressive(self._raw, self.name, Clues.of(repository, self._raw))
        kind = str(self._raw.get("model_type"))
        if not (auto_class := self._auto_class(kind)):
            message = f"{self.name} is not of the family {self._family}: its model type is {kind!r}."
            raise PlaygroundError(message, "family")
        try:
            config = AutoConfig.from_pretrained(self._repository.folder, trust_remote_code=False)
        except Exception as error:  # each config class raises its own
            raise self._repository.damaged("config.json", str(error)) from error
        self._measure(auto_class, config)

    def load(self) -> Engine[Any]:
        tokenizer = self._load_tokenizer()
        # Every Gemma writes nonsense without a BOS, which Gemma 4's tokenizer leaves to the chat template.
        vocabulary = Vocabulary(tokenizer, None, needs_bos="gemma" in self._config.model_type)
        text_config = self._config.get_text_config()
        stops = stop_ids(self._repository, self._raw, tokenizer, _ENDS_OF_TURN)
        # Many such checkpoints carry old buffers, or heads for other tasks.
        model = self._load_model(allows_spares=True, state_dict=self._adapted_tensors())
        if self._adapters and self._repository.holds("generation_config.json"):  # it was not read with them
            model.generation_config = model.generation_config.from_pretrained(self._repository.folder)
        positions = getattr(text_config, "max_position_embeddings", None) or _CONTEXT_WITHOUT_POSITIONS
        info = self._info(model, self._family, positions, vocabulary.chats)
        stops = tuple(token for token in stops if 0 <= token < text_config.vocab_size)
        engine = self._engine(info, model, vocabulary, stops)
        engine.quantizations = self.quantizations
        return engine

    def _auto_class(self, kind: str) -> Any:
        """None for a model type of another family."""
        is_causal = kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in MODEL_FOR_CAUSAL_LM_MAPPING
        return AutoModelForCausalLM if is_causal else None

    def _engine(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stops: tuple[int, ...]
    ) -> Engine[Any]:
        return AutoregressiveEngine(info, model, vocabulary, stops)
