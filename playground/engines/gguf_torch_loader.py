"""From a GGUF file to an engine on torch. It needs neither llama.cpp nor a compiler."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from playground.engines.base import GEMMA, Engine
from playground.engines.gemma.loader import gemma_engine
from playground.engines.gguf import metadata, stock_models
from playground.engines.gguf.checks import checked_header
from playground.engines.gguf.header import Header, damaged
from playground.engines.gguf.location import GgufFile
from playground.engines.gguf.tokenizer import read_tokenizer
from playground.engines.loader import Loader
from playground.engines.masked.attention import PACKED
from playground.engines.masked.engine import MaskedEngine
from playground.engines.masked.step_paths import choose_step_path
from playground.engines.text.vocabulary import Vocabulary
from playground.engines.transformers_loader import TransformersLoader
from playground.errors import PlaygroundError
from playground.models.compressed import Entry
from playground.models.repository import Repository
from playground.settings.loading import LoadOptions

# In memory against on disk, until the header tells. Embeddings are widened, and nested scales multiplied out.
_USUAL_GROWTH = 1.12
_GEMMA_ENDS = ("<eos>", "<turn|>", "<|tool_response>")


class TorchFileLoader(TransformersLoader):
    _header: Header | None = None

    def __init__(self, repository: Repository, file: GgufFile, options: LoadOptions) -> None:
        super().__init__(repository, options.model_copy(update={"quantization": "none"}))
        self.name, self._file, self._asked_type = repository.source.label, file, options.quantization
        metadata.check_family(self.name, file.architecture, options.family)
        for setting, neutral in (("gpu_layers", -1), ("flash_attention", None)):
            if getattr(options, setting) not in (None, neutral):
                message = f"{setting} is for llama.cpp, and {self.name} runs on torch here. Leave it out."
                raise PlaygroundError(message, setting)
        self.bytes_needed = int(file.size * _USUAL_GROWTH)

    def adapt(self, adapters: Sequence[Any]) -> None:
        Loader.adapt(self, adapters)

    def has_room(self) -> bool:
        return self._header is None or super().has_room()

    def download(self) -> None:
        """The checks belong here, so that no other model is unloaded for a file that cannot run."""
        self._file.download()
        header = self._header = checked_header(self.name, self._file.parts)
        metadata.check_type(self.name, header, self._asked_type)
        try:
            if header.architecture == GEMMA:
                self._measure(AutoModelForImageTextToText, stock_models.gemma_config(self.name, header))
            else:
                self._measure(AutoModelForCausalLM, stock_models.decoder_config(header))
            self._size_by_files()
        except KeyError as error:
            raise damaged(self.name, f"it lacks {error}") from None
        except (ValueError, TypeError) as error:
            raise damaged(self.name, f"{error!s:.200}") from None

    def load(self) -> Engine[Any]:
        assert self._header
        header, tokenizer = self._header, read_tokenizer(self.name, self._header.metadata)
        if header.architecture == GEMMA:
            return self._load_gemma(header, tokenizer)
        family, vocabulary, ids = metadata.masked_parts(
            self.name, self._file, header, tokenizer, self._options
        )
        model = self._load_model(attn_implementation=PACKED)
        info = self._info(model, family.name, self._config.max_position_embeddings, vocabulary.chats)
        path = choose_step_path(model, self._options)
        return MaskedEngine(
            path.noted_on(info), family, path.denoiser, vocabulary, ids, self._config.vocab_size
        )

    def _load_gemma(self, header: Header, tokenizer: Any) -> Engine[Any]:
        vocabulary, model = Vocabulary(tokenizer, None, needs_bos=True), self._load_model()
        ends = metadata.stop_ids(header, tokenizer, _GEMMA_ENDS)
        padding = tokenizer.pad_token_id
        model.generation_config.update(
            eos_token_id=[t for t in ends if t != padding],
            pad_token_id=padding,
            **stock_models.gemma_sampler(header),
        )
        info = self._info(model, GEMMA, self._config.text_config.max_position_embeddings, vocabulary.chats)
        return gemma_engine(info, model, vocabulary, ends, None, self._options)

    def _read_config(self) -> dict[str, Any]:
        return {}

    @property
    def _is_prequantized(self) -> bool:
        return True

    def _stored_entries(self) -> dict[str, Entry]:
        assert self._header
        if self._header.architecture == GEMMA:
            return stock_models.gemma_tensors(self.name, self._header, self._skeleton.state_dict())
        return stock_models.decoder_tensors(self.name, self._header, self._config)
