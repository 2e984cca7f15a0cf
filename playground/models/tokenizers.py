"""A checkpoint's tokenizer, and the tokens that end its answers."""

from collections.abc import Iterable, Mapping
from typing import Any

import transformers
from transformers import PreTrainedConfig

from playground.errors import PlaygroundError
from playground.models.repository import WEIGHT_FILES, Repository

_SENTENCEPIECE_FILES = (
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "spiece.model",
    "spm.model",
)
_VOCABULARY_FILES = ("vocab.json", "vocab.txt", *_SENTENCEPIECE_FILES)
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
_SIDE_FILES = (
    *PROCESSOR_FILES,
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


def download_tokenizer(repository: Repository) -> None:
    """Call this before fetching the weights: once they are at hand, the network is not asked again."""
    if not (any(map(repository.holds, WEIGHT_FILES)) and _holds_vocabulary(repository)):
        whole = "tokenizer.json" in repository.listing
        wanted = ["tokenizer.json"] if whole else [*_VOCABULARY_FILES, "merges.txt", "bpe.codes"]
        repository.download(name for name in (*_SIDE_FILES, *wanted) if name in repository.listing)
    if not _holds_vocabulary(repository):
        raise PlaygroundError(
            f"{repository.name} is incomplete: it has no tokenizer.json or vocabulary.", "model"
        )


def load_tokenizer(
    repository: Repository, config: PreTrainedConfig, class_name: str = "AutoTokenizer"
) -> Any:
    loader = getattr(transformers, class_name)
    try:
        return loader.from_pretrained(repository.folder, config=config, trust_remote_code=False)
    except ImportError as error:
        raise PlaygroundError(f"The tokenizer of {repository.name} needs a package: {error}") from None
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise repository.damaged("The tokenizer", str(error)) from error


def stop_ids(
    repository: Repository, raw_config: Mapping[str, Any], tokenizer: Any, names: Iterable[str] = ()
) -> tuple[int, ...]:
    """Every end or padding token that the files declare, and those among `names` that exist."""
    declared = [raw_config.get("eos_token_id"), tokenizer.eos_token_id, tokenizer.pad_token_id]
    if repository.holds("generation_config.json"):
        declared.append(repository.read_json("generation_config.json").get("eos_token_id"))
    declared += map(tokenizer.get_added_vocab().get, names)
    ids = {token for entry in declared for token in (entry if isinstance(entry, list) else [entry])}
    return tuple(sorted(token for token in ids if token is not None))


def _holds_vocabulary(repository: Repository) -> bool:
    return any(map(repository.holds, ("tokenizer.json", *_VOCABULARY_FILES)))
