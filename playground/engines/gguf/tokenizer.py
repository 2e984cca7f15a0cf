"""A transformers tokenizer into a file's metadata, and out of it again."""

import json
from collections.abc import Mapping
from typing import Any

from gguf import GGUFWriter, TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import GemmaTokenizer, PreTrainedTokenizerFast

from playground.engines.gguf.header import damaged
from playground.errors import PlaygroundError

_WHOLE_TOKENIZER = "tokenizer.huggingface.json"
_ROLES = {
    "bos_token": "tokenizer.ggml.bos_token_id",
    "eos_token": "tokenizer.ggml.eos_token_id",
    "unk_token": "tokenizer.ggml.unknown_token_id",
    "sep_token": "tokenizer.ggml.seperator_token_id",  # sic
    "pad_token": "tokenizer.ggml.padding_token_id",
}

# GGUF only names the rule that cuts a text into words. These are the rules of the families that run here.
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LING_WORDS = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORD_RULES = {
    "qwen2": _QWEN_WORDS,
    "bailingmoe": _LING_WORDS,
    "bailingmoe2": _LING_WORDS,
    "llada-moe": _LING_WORDS,
    "gpt-2": _GPT2_WORDS,
    "modern-bert": _GPT2_WORDS,
}
_USUAL_RULE = {
    "llada": "bailingmoe",
    "llada-moe": "llada-moe",
    "dream": "qwen2",
    "modern-bert": "modern-bert",
}


def write_tokenizer(writer: GGUFWriter, name: str, tokenizer: Any, size: int) -> None:
    """Both in llama.cpp's form and whole, since the first loses the normaliser and the tokens' options."""
    whole = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else "{}"
    parts = json.loads(whole)
    if parts.get("model", {}).get("type") != "BPE" or "ByteLevel" not in str(parts["decoder"]):
        raise PlaygroundError(f"{name} cannot be converted: its tokenizer is not byte-level BPE.", "model")
    spellings = {token_id: text for text, token_id in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(spellings, TokenType.NORMAL) | {
        token_id: TokenType.CONTROL if token.special else TokenType.USER_DEFINED
        for token_id, token in tokenizer.added_tokens_decoder.items()
    }
    cuts_like_qwen = json.dumps(_QWEN_WORDS) in json.dumps(parts["pre_tokenizer"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2" if cuts_like_qwen else _USUAL_RULE[writer.arch])
    writer.add_token_list([spellings.get(token_id, f"[PAD{token_id}]") for token_id in range(size)])
    writer.add_token_types([int(kinds.get(token_id, TokenType.UNUSED)) for token_id in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in parts["model"]["merges"]])
    writer.add_string(_WHOLE_TOKENIZER, whole)

    ids = {role: getattr(tokenizer, f"{role}_id") for role in _ROLES}
    opening = tokenizer("")["input_ids"][:1]
    if ids["bos_token"] is None and opening:
        ids["bos_token"] = opening[0]
    writer.add_add_bos_token(opening == [ids["bos_token"]])
    for role, key in _ROLES.items():
        if ids[role] is not None and ids[role] < size:
            writer.add_uint32(key, ids[role])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.get_chat_template())


def read_tokenizer(name: str, metadata: Mapping[str, Any]) -> Any:
    try:
        tokens = metadata["tokenizer.ggml.tokens"]
        whole = metadata.get(_WHOLE_TOKENIZER)
        options = {role: tokens[metadata[key]] for role, key in _ROLES.items() if key in metadata}
        tokenizer: Any = PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(whole) if whole else _rebuilt(name, metadata),
            chat_template=metadata.get("tokenizer.chat_template"),
            **options,
        )
        # Gemma's flag is for llama.cpp. Its own tokenizer leaves the BOS to the chat template.
        if not whole and metadata.get("tokenizer.ggml.add_bos_token") and not _is_gemmas(metadata):
            tokenizer.add_bos_token = True
    except PlaygroundError:
        raise
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise damaged(name, f"its tokenizer cannot be read ({error!r:.120})") from error
    return tokenizer


def _rebuilt(name: str, metadata: Mapping[str, Any]) -> Tokenizer:
    """The tokenizer of a file from llama.cpp's own converter."""
    model, rule = metadata.get("tokenizer.ggml.model"), metadata.get("tokenizer.ggml.pre")
    if not _is_gemmas(metadata) and (model != "gpt2" or rule not in _WORD_RULES):
        raise PlaygroundError(
            f"{name} has a tokenizer that is unknown here ({model}, {rule}). "
            f"Accepted: gemma4, or gpt2 with one of {', '.join(_WORD_RULES)}.",
            "model",
        )
    tokens = metadata["tokenizer.ggml.tokens"]
    kinds = metadata.get("tokenizer.ggml.token_type") or [TokenType.NORMAL] * len(tokens)
    vocabulary = {text: i for i, text in enumerate(tokens) if kinds[i] != TokenType.UNUSED}
    merges = [tuple(merge.split(" ", 1)) for merge in metadata["tokenizer.ggml.merges"]]
    tokenizer: Tokenizer
    if _is_gemmas(metadata):
        tokenizer = GemmaTokenizer(vocabulary, merges).backend_tokenizer  # type: ignore[arg-type]
    else:
        tokenizer = _byte_level(vocabulary, merges, _WORD_RULES[str(rule)])
    tokenizer.add_tokens(
        [
            AddedToken(text, special=kind == TokenType.CONTROL, normalized=False)
            for text, kind in zip(tokens, kinds, strict=True)
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
        ]
    )
    return tokenizer


def _is_gemmas(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("tokenizer.ggml.model") == "gemma4"


def _byte_level(vocabulary: dict[str, int], merges: list[Any], words: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
