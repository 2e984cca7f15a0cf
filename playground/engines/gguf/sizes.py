"""How large a checkpoint is as each GGUF type, known before it is converted and without llama.cpp."""

from math import prod

import gguf
from gguf import GGMLQuantizationType

from playground.engines.gguf import layout
from playground.engines.gguf.checkpoint_reader import CheckpointReader

_Q4_K_M_SHARE_OF_F16 = 0.36  # a little over what its mix of types comes to


def bytes_in_memory(checkpoint: CheckpointReader, kind: str) -> int:
    config = checkpoint.config
    return file_size(checkpoint, kind) + head_bytes(
        checkpoint.architecture, config.vocab_size, config.hidden_size
    )


def file_size(checkpoint: CheckpointReader, kind: str) -> int:
    """Of the weights; for q4_k_m it is an estimate."""
    if kind == "q4_k_m":
        return int(file_size(checkpoint, "f16") * _Q4_K_M_SHARE_OF_F16)
    return sum(slot_bytes(slot, kind) for slot in checkpoint.slots)


def head_bytes(architecture: str, *embedding_shape: int) -> int:
    """ModernBERT's head keeps a float32 copy of the embeddings."""
    return 4 * prod(embedding_shape) if architecture == "modern-bert" else 0


def slot_type(slot: layout.TensorSlot, kind: str) -> GGMLQuantizationType:
    # llama.cpp wants vectors in float32. Rounding a router would change which experts are chosen.
    if kind == "f32" or len(slot.shape) == 1 or "ffn_gate_inp" in slot.name:
        return GGMLQuantizationType.F32
    fills_blocks = slot.shape[-1] % gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0] == 0
    return GGMLQuantizationType.Q8_0 if kind == "q8_0" and fills_blocks else GGMLQuantizationType.F16


def slot_bytes(slot: layout.TensorSlot, kind: str) -> int:
    return prod(gguf.quant_shape_to_byte_shape(slot.shape, slot_type(slot, kind)))
