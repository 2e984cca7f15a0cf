"""The tensors of one file as ComfyUI's users have it: safetensors, scaled float8, or GGUF."""

import re
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from playground.engines.gguf.checks import stored_bytes
from playground.engines.gguf.header import Header, TensorEntry, cut_short, damaged, read_header
from playground.errors import PlaygroundError, is_out_of_memory
from playground.models.prequantized import already_quantized
from playground.models.repository import Repository
from playground.models.weights import Pending, Tensors, metadata_of, renamed, stored_tensors

_SCALE = re.compile(r"\.(scale_weight|weight_scale)$")
_ABOUT_FLOAT8 = re.compile(r"\.(scale_input|input_scale|comfy_quant)$|scaled_fp8$")  # for computing in it
_OF_OTHER_SCHEMES = re.compile(r"\.(absmax|qweight|weight_scale_2|pre_quant_scale)$")
# From llama.cpp's names for a text encoder's tensors to transformers'.
_T5 = {
    r"^token_embd": "shared",
    r"^enc\.output_norm": "encoder.final_layer_norm",
    r"^enc\.blk": "encoder.block",
    r"attn_([qkvo])\.": r"layer.0.SelfAttention.\1.",
    r"attn_rel_b": "layer.0.SelfAttention.relative_attention_bias",
    r"attn_norm": "layer.0.layer_norm",
    r"ffn_norm": "layer.1.layer_norm",
    r"ffn_gate": "layer.1.DenseReluDense.wi_0",
    r"ffn_up": "layer.1.DenseReluDense.wi_1",
    r"ffn_down": "layer.1.DenseReluDense.wo",
}
_QWEN = {
    r"^token_embd": "embed_tokens",
    r"^output_norm": "norm",
    r"^output\.": "lm_head.",
    r"^blk": "layers",
    r"attn_([qk])_norm": r"self_attn.\1_norm",
    r"attn_([qkvo])(utput)?\.": r"self_attn.\1_proj.",
    r"attn_norm": "input_layernorm",
    r"ffn_norm": "post_attention_layernorm",
    r"ffn_(gate|up|down)": r"mlp.\1_proj",
}
_RENAMES = {"t5": _T5, "t5encoder": _T5, "qwen3": _QWEN, "qwen2vl": _QWEN}


class WeightFile:
    """It is downloaded as it is opened. Each tensor is read, and widened, only when it is asked for."""

    def __init__(self, repository: Repository) -> None:
        self.repository, self.name = repository, repository.source.last_part
        filename = repository.require(str(repository.source.filename))
        self.metadata: dict[str, str] = {}
        if filename.lower().endswith(".gguf"):
            header = read_header(self.name, repository.folder / filename)
            self.tensors = _gguf_tensors(self.name, header)
            self.is_quantized = any(
                stored_bytes(one) < 2 * prod(one.shape) for one in header.tensors.values()
            )
        else:
            stored, self.metadata = stored_tensors(repository, filename), metadata_of(repository, filename)
            self.tensors = _without_scales(self.name, stored)
            self.is_quantized = any(map(_SCALE.search, stored))


def _without_scales(name: str, stored: Tensors) -> Tensors:
    if any(map(_OF_OTHER_SCHEMES.search, stored)):
        raise already_quantized(name)
    tensors = {
        key: one for key, one in stored.items() if not (_SCALE.search(key) or _ABOUT_FLOAT8.search(key))
    }
    for scale in filter(_SCALE.search, stored):
        weight = stored.get(key := _SCALE.sub(".weight", scale))
        if weight is None or stored[scale].shape.numel() not in (1, *weight.shape[:1]):  # one for each block
            raise already_quantized(name)
        tensors[key] = Pending(weight.shape, partial(_scaled, name, weight, stored[scale]))
    return tensors


def _scaled(name: str, weight: Tensor | Pending, scale: Tensor | Pending) -> Tensor:
    if not (values := weight[...]).is_floating_point():  # integers may be packed or rotated too
        raise already_quantized(name)
    return values.float() * scale[...].float().reshape(-1, *[1] * (values.ndim - 1))


def _gguf_tensors(name: str, header: Header) -> Tensors:
    tensors: Tensors = {}
    for key, entry in header.tensors.items():
        try:
            end = entry.start + stored_bytes(entry)
        except ValueError:
            message = (
                f"{name} stores {key:.120} in a type that is unknown here ({entry.type}). Use another file."
            )
            raise PlaygroundError(message, "model") from None
        if end > entry.path.stat().st_size:
            raise cut_short(name, f"it ends before its tensor {key:.120} does")
        # ComfyUI's converter reshapes a tensor whose rows do not divide into blocks.
        shape = header.metadata.get(f"comfy.gguf.orig_shape.{key}", entry.shape)
        if not (isinstance(shape, list | tuple) and all(type(side) is int for side in shape)) or prod(
            shape
        ) != prod(entry.shape):
            raise damaged(name, f"its two shapes for {key:.120} disagree")
        key = renamed(key, _RENAMES.get(header.architecture, {}))
        tensors[key] = Pending(torch.Size(shape), partial(_dequantized, name, entry, torch.Size(shape)))
    return tensors


def _dequantized(name: str, entry: TensorEntry, shape: torch.Size) -> Tensor:
    from gguf import GGMLQuantizationType, quants

    kind = GGMLQuantizationType(entry.type)
    blocks = np.fromfile(entry.path, np.uint8, stored_bytes(entry), offset=entry.start)
    try:
        values = quants.dequantize(blocks.reshape(prod(entry.shape[:-1]), -1), kind)
        return torch.from_numpy(values).reshape(shape).clone()  # into torch's memory, which is aligned
    except (NotImplementedError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise PlaygroundError(
            f"{name} has {kind.name} tensors that cannot be read. Use another file.", "model"
        ) from None
