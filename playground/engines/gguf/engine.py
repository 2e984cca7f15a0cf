"""From a checked GGUF file to the same engine that runs checkpoints."""

from math import isqrt

from playground.engines.base import ModelInfo
from playground.engines.gguf.denoiser import LlamaDenoiser
from playground.engines.gguf.head import MaskedLmHead
from playground.engines.gguf.header import Header
from playground.engines.gguf.location import GgufFile
from playground.engines.gguf.metadata import file_type, masked_parts
from playground.engines.gguf.placement import LayerPlacement
from playground.engines.gguf.tokenizer import read_tokenizer
from playground.engines.masked.engine import MaskedEngine
from playground.settings.loading import LoadOptions

_LEAST_WORKING_MEMORY = 2**30


def load_engine(
    name: str, file: GgufFile, header: Header, options: LoadOptions, placement: LayerPlacement
) -> MaskedEngine:
    family, vocabulary, ids = masked_parts(name, file, header, read_tokenizer(name, header.metadata), options)
    size = header.tensors["token_embd.weight"].shape[0]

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
        requested_revision=options.revision,
        context=min(filter(None, limits)),
        chats=vocabulary.chats,
    )
    return MaskedEngine(info, family, denoiser, vocabulary, ids, size)


def _longest(header: Header, vocabulary_size: int, flash_attention: bool, room: int) -> int:
    """The longest sequence whose pass fits in `room` bytes. A longer one would get the process killed."""
    masks = 16
    per_pair = masks if flash_attention else masks + 4 * header.own("attention.head_count")
    per_token = 4 * (vocabulary_size + 16 * header.own("embedding_length"))
    return int((isqrt(per_token**2 + 4 * per_pair * room) - per_token) // (2 * per_pair))
