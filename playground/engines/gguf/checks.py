"""What must hold of a file before llama.cpp sees it, since llama.cpp answers many faults with abort()."""

from collections.abc import Sequence
from math import prod
from pathlib import Path

from playground.engines.base import GEMMA
from playground.engines.gguf.header import Header, TensorEntry, cut_short, damaged, read_header
from playground.errors import PlaygroundError
from playground.models.gguf_offer import ARCHITECTURES
from playground.status import format_bytes

_SIZES = ("block_count", "context_length", "embedding_length", "attention.head_count")
_UNMULTIPLIABLE = frozenset({"I8", "I16", "I32", "I64", "F64", "Q8_1", "Q8_K"})
# Beside these, llama.cpp's architectures are autoregressive language models.
_OTHER_KINDS = {
    "a diffusion model of a family that does not run here": ("rnd1", "llada2"),
    "an image or video model of a family that does not run here": (
        "wan",
        "lumina",
        "ltxv",
        "hyvid",
        "hidream",
        "cosmos",
        "aura",
    ),
    "an encoder without a head for filling masks": ("bert", "clip", "t5encoder", "embed"),
    "no named architecture": ("unnamed",),
}


def check_architecture(name: str, architecture: str) -> None:
    if architecture in (*ARCHITECTURES, GEMMA):
        return
    kinds = (kind for kind, marks in _OTHER_KINDS.items() if any(mark in architecture for mark in marks))
    kind = next(kinds, "an autoregressive model, not a diffusion model")
    raise PlaygroundError(
        f"{name} ({architecture:.60}) holds {kind}. "
        f"Accepted architectures: {', '.join(ARCHITECTURES)} and diffusion-gemma.",
        "model",
    )


def checked_header(name: str, parts: Sequence[Path]) -> Header:
    """The first part's metadata, with the tensors of all parts."""
    headers = [read_header(name, part) for part in parts]
    header = Header(headers[0].metadata, {key: t for part in headers for key, t in part.tensors.items()})
    check_architecture(name, header.architecture)
    for key in _SIZES:
        if not isinstance(value := header.own(key), int) or value < 1:
            raise damaged(name, f"its {key} is {value!r:.40}")
    if "token_embd.weight" not in header.tensors:
        raise PlaygroundError(f"{name} is not a whole model: it has no token embeddings.", "model")
    for key, tensor in header.tensors.items():
        _check_type(name, key, tensor)
    for part, own in zip(parts, headers, strict=True):
        needed = max((tensor.start + stored_bytes(tensor) for tensor in own.tensors.values()), default=0)
        if (size := part.stat().st_size) < needed:
            raise cut_short(name, f"it has {size:,} bytes of {needed:,} ({format_bytes(needed)})")
    return header


def stored_bytes(tensor: TensorEntry) -> int:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    weights_in_block, bytes_in_block = GGML_QUANT_SIZES[GGMLQuantizationType(tensor.type)]
    return prod(tensor.shape) // weights_in_block * bytes_in_block


def _check_type(name: str, key: str, tensor: TensorEntry) -> None:
    """These faults pass the loader, and abort the first forward pass."""
    from gguf import GGMLQuantizationType

    try:
        kind = GGMLQuantizationType(tensor.type).name
    except ValueError:
        message = f"{name} stores {key} in a type that is unknown here ({tensor.type}). Use another file."
        raise PlaygroundError(message, "model") from None
    if kind in _UNMULTIPLIABLE or (len(tensor.shape) == 1 and kind != "F32"):
        raise damaged(name, f"{key} is stored as {kind}, which llama.cpp cannot compute with")
