"""From a checked GGUF file to the same engine that runs checkpoints."""

from dataclasses import replace
from math import isqrt
from typing import Any

from gguf import LlamaFileType

from playground.engines.base import ModelInfo
from playground.engines.gguf.denoiser import LlamaDenoiser
from playground.engines.gguf.head import MaskedLmHead
from playground.engines.gguf.header import Header
from playground.engines.gguf.location import GgufFile
from playground.engines.gguf.placement import LayerPlacement
from playground.engines.gguf.tokenizer import read_tokenizer
from playground.engines.loading.clues import Clues
from playground.engines.loading.gguf_offer import ARCHITECTURES
from playground.engines.masked import families
from playground.engines.masked.detection import detect
from playground.engines.masked.engine import MaskedEngine
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions

FAMILY_KEY = "playground.family"
STOPS_KEY = "playground.stop_token_ids"
_MASK_SPELLINGS = ("<|mdm_mask|>", "<|mask|>", "[MASK]")
_LEAST_WORKING_MEMORY = 2**30


def load_engine(
    name: str, file: GgufFile, header: Header, options: LoadOptions, placement: LayerPlacement
) -> MaskedEngine:
    family = _family(name, header, options.family)
    size = header.tensors["token_embd.weight"].shape[0]
    tokenizer = read_tokenizer(name, header.metadata)
    tokenizer.chat_template = tokenizer.chat_template or family.chat_template
    mask_id = _mask_id(name, header, tokenizer, size)
    vocabulary = Vocabulary(tokenizer, mask_id)
    ids = family.special_ids(mask_id, _stop_ids(header, tokenizer, family), vocabulary.markers, size)

    kind = file_type(header)
    flash_attention = kind != "f32" if options.flash_attention is None else options.flash_attention
    head = MaskedLmHead(name, header) if header.architecture == "modern-bert" else None
    denoiser = LlamaDenoiser(name, file.path, placement, flash_attention, head)
    room = max(placement.memory_budget - denoiser.bytes_held, _LEAST_WORKING_MEMORY)
    limits = (
        header.own("context_length"),
        options.max_context,
        _longest(header, size, flash_attention, room),
    )
    info = ModelInfo(
        name=name,
        family=family.name,
        device=placement.device,
        dtype=kind,
        quantization=options.quantization,
        bytes_held=denoiser.bytes_held,
        revision=file.revision,
        adapter=list(options.adapter),
        requested_revision=options.revision,
        context=min(filter(None, limits)),
        chats=vocabulary.chats,
    )
    return MaskedEngine(info, family, denoiser, vocabulary, ids, size)


def file_type(header: Header) -> str:
    """Such as q8_0. Where the file does not say, the type of its embeddings stands for it."""
    names = {kind.value: kind.name.partition("_")[2].lower() for kind in LlamaFileType}
    by_embeddings = {0: "f32", 1: "f16"}.get(header.tensors["token_embd.weight"].type, "quantized")
    return names.get(header.metadata.get("general.file_type", -1)) or by_embeddings


def check_family(name: str, architecture: str, family: str | None) -> None:
    if family and family not in ARCHITECTURES[architecture]:
        accepted = " or ".join(ARCHITECTURES[architecture])
        message = f"{name} is a {architecture} file, so family must be {accepted}; got {family!r:.80}."
        raise PlaygroundError(message, "family")


def _family(name: str, header: Header, chosen: str | None) -> families.Family:
    chosen = chosen or header.metadata.get(FAMILY_KEY)
    check_family(name, header.architecture, chosen)
    if not chosen and header.architecture == "dream":
        title = f"{header.metadata.get('general.name', '')} {name.rpartition('/')[2]}"
        chosen = detect({"model_type": "dream"}, name, Clues(title, name)).family.name
    family = families.named(chosen or ARCHITECTURES[header.architecture][0])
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


def _stop_ids(header: Header, tokenizer: Any, family: families.Family) -> tuple[int, ...]:
    ids = {
        *header.metadata.get(STOPS_KEY, ()),
        *(header.metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "padding")),
        *map(tokenizer.get_added_vocab().get, family.stop_tokens),
    }
    return tuple(sorted(token for token in ids if isinstance(token, int) and token >= 0))


def _longest(header: Header, vocabulary_size: int, flash_attention: bool, room: int) -> int:
    """The longest sequence whose pass fits in `room` bytes. A longer one would get the process killed."""
    masks = 16
    per_pair = masks if flash_attention else masks + 4 * header.own("attention.head_count")
    per_token = 4 * (vocabulary_size + 16 * header.own("embedding_length"))
    return int((isqrt(per_token**2 + 4 * per_pair * room) - per_token) // (2 * per_pair))
