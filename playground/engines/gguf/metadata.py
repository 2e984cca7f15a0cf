"""What a GGUF file's metadata says of its family and its tokens, on llama.cpp and on torch alike."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf import LlamaFileType

from playground.engines.gguf.header import Header
from playground.engines.gguf.location import GgufFile
from playground.engines.masked import families
from playground.engines.masked.detection import detect
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.models.clues import Clues
from playground.models.gguf_offer import ARCHITECTURES
from playground.sampling.traits import SpecialIds
from playground.settings.loading import LoadOptions

FAMILY_KEY = "playground.family"
STOPS_KEY = "playground.stop_token_ids"
_MASK_SPELLINGS = ("<|mdm_mask|>", "<|mask|>", "[MASK]")


def masked_parts(
    name: str, file: GgufFile, header: Header, tokenizer: Any, options: LoadOptions
) -> tuple[families.Family, Vocabulary, SpecialIds]:
    family, size = (
        _family(name, file.path, header, options.family),
        header.tensors["token_embd.weight"].shape[0],
    )
    tokenizer.chat_template = tokenizer.chat_template or family.chat_template
    mask_id = _mask_id(name, header, tokenizer, size)
    vocabulary = Vocabulary(tokenizer, mask_id, needs_bos=family.needs_bos)
    stops = stop_ids(header, tokenizer, family.stop_tokens)
    return family, vocabulary, family.special_ids(mask_id, stops, vocabulary.markers, size)


def check_type(name: str, header: Header, quantization: str) -> None:
    if quantization not in ("none", kind := file_type(header)):
        message = f"{name} is {kind} already, and cannot become {quantization}."
        raise PlaygroundError(f"{message} Set quantization to none.", "quantization")


def file_type(header: Header) -> str:
    """Such as q8_0. Where the file does not say, the type of its embeddings stands for it."""
    names = {kind.value: kind.name.partition("_")[2].lower() for kind in LlamaFileType}
    by_embeddings = {0: "f32", 1: "f16"}.get(header.tensors["token_embd.weight"].type, "quantized")
    return names.get(header.metadata.get("general.file_type", -1)) or by_embeddings


def check_family(name: str, architecture: str, family: str | None) -> None:
    if family and family not in (held := ARCHITECTURES.get(architecture, (architecture,))):
        accepted = " or ".join(held)
        message = f"{name} is a {architecture} file, so family must be {accepted}; got {family!r:.80}."
        raise PlaygroundError(message, "family")


def _family(name: str, path: Path, header: Header, chosen: str | None) -> families.Family:
    chosen = chosen or header.metadata.get(FAMILY_KEY)
    check_family(name, header.architecture, chosen)
    if not chosen and header.architecture == "dream":
        title = f"{header.metadata.get('general.name', '')} {path.name}"
        chosen = detect({"model_type": "dream"}, name, Clues(title, str(path))).family.name
    family = families.named(chosen or ARCHITECTURES[header.architecture][0])
    own_name = str(header.metadata.get("general.name")).removesuffix(" (modern-bert)")
    family = families.with_writing_aids(family, own_name)
    shifted = bool(header.metadata.get("diffusion.shift_logits", family.traits.shifted))
    return replace(family, traits=replace(family.traits, shifted=shifted))


def _mask_id(name: str, header: Header, tokenizer: Any, size: int) -> int:
    declared = header.metadata.get("tokenizer.ggml.mask_token_id")
    for mask_id in (declared, *map(tokenizer.get_added_vocab().get, _MASK_SPELLINGS)):
        if isinstance(mask_id, int) and 0 <= mask_id < size and tokenizer.convert_ids_to_tokens(mask_id):
            return mask_id
    raise PlaygroundError(
        f"{name} has no mask token: tokenizer.ggml.mask_token_id names none, and its vocabulary has none of "
        f"{', '.join(_MASK_SPELLINGS)}. Convert the checkpoint with: diffusion-playground convert.",
        "model",
    )


def stop_ids(header: Header, tokenizer: Any, spellings: Iterable[str]) -> tuple[int, ...]:
    ids = {
        *header.metadata.get(STOPS_KEY, ()),
        *(header.metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "padding")),
        *map(tokenizer.get_added_vocab().get, spellings),
    }
    return tuple(sorted(token for token in ids if isinstance(token, int) and token >= 0))
