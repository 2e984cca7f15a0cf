"""A GGUF file as a stock transformers model: its config, and its tensors under their stock names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSamplerConfig

from playground.engines.gguf import layout
from playground.engines.gguf.checks import stored_bytes
from playground.engines.gguf.header import Header, TensorEntry
from playground.errors import PlaygroundError
from playground.models.compressed import Entry
from playground.models.weights import Pending
from playground.quantization.ggml import BLOCK_TYPES
from playground.quantization.stored import Planes, StoredWeight, joined

MODEL_TYPES = {"llada": "llama", "llada-moe": "qwen3_moe", "dream": "qwen2"}
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}

_GEMMA_NAMES = {
    "token_embd": "embed_tokens.weight",
    "output_norm": "norm.weight",
    "self_cond_pre_norm": "self_conditioning.pre_norm.weight",
    **{f"self_cond_{part}": f"self_conditioning.{part}_proj.weight" for part in ("gate", "up", "down")},
}
_GEMMA_LAYER_NAMES = {
    **{f"attn_{part}": f"self_attn.{part}_proj.weight" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm.weight" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj.weight" for part in ("gate", "up", "down")},
    **{f"post_ffw_norm{end}": f"post_feedforward_layernorm{end}.weight" for end in ("", "_1", "_2")},
    "attn_output": "self_attn.o_proj.weight",
    "attn_norm": "input_layernorm.weight",
    "post_attention_norm": "post_attention_layernorm.weight",
    "ffn_norm": "pre_feedforward_layernorm.weight",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2.weight",
    "ffn_gate_inp": "router.proj.weight",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_gate_up_exps": "experts.gate_up_proj",
    "ffn_down_exps": "experts.down_proj",
    "ffn_down_exps.scale": "router.per_expert_scale",
    "layer_output_scale": "layer_scalar",
}
# The file has no vision tower, and the stock class always builds one. This is the smallest that it takes.
_NO_VISION = {
    "model_type": "gemma4_vision",
    "num_hidden_layers": 0,
    **dict.fromkeys(("hidden_size", "intermediate_size", "head_dim", "position_embedding_size"), 8),
}


def decoder_config(header: Header) -> PreTrainedConfig:
    """Of LLaDA, LLaDA-MoE or Dream. A key that is missing raises KeyError."""
    own = _own_keys(header)
    experts = {}
    if header.architecture == "llada-moe":
        experts = {
            "num_experts": own("expert_count"),
            "num_experts_per_tok": own("expert_used_count"),
            "moe_intermediate_size": header.tensors["blk.0.ffn_up_exps.weight"].shape[1],
        }
    config: PreTrainedConfig = AutoConfig.for_model(
        MODEL_TYPES[header.architecture],
        **_sizes(header),
        **experts,
        num_key_value_heads=header.own("attention.head_count_kv", own("attention.head_count")),
        rope_parameters={"rope_type": "default", "rope_theta": own("rope.freq_base")},
        tie_word_embeddings="output.weight" not in header.tensors,
        use_cache=False,
    )
    return config


def decoder_tensors(name: str, header: Header, config: PreTrainedConfig) -> dict[str, Entry]:
    """What has no stock name keeps its own, so that loading names it as unexpected."""
    entries = {key: entry_of(name, key, tensor) for key, tensor in header.tensors.items()}
    for slot in layout.slots(header.architecture, config):
        if (entry := entries.pop(slot.name, None)) is not None:
            is_paired = slot.paired_heads and entry.shape == slot.shape
            entries[slot.stock_name] = _unpaired(entry, slot.paired_heads) if is_paired else entry
    for path in [key.partition(".{}.")[0] for key in entries if ".{}.down_proj" in key]:
        gate, up, down = (entries.pop(f"{path}.{{}}.{part}_proj.weight") for part in ("gate", "up", "down"))
        entries |= {f"{path}.gate_up_proj": _gate_and_up(gate, up), f"{path}.down_proj": down}
    return entries


def gemma_config(name: str, header: Header) -> PreTrainedConfig:
    own = _own_keys(header)
    is_local, key_heads = list(own("attention.sliding_window_pattern")), own("attention.head_count_kv")
    key_heads = dict(zip(is_local, np.broadcast_to(key_heads, len(is_local)).tolist(), strict=True))
    # A frequency that does not rotate has a huge divisor.
    divisors: Any = entry_of(name, "rope_freqs.weight", header.tensors["rope_freqs.weight"])
    rotating = {
        "rope_type": "proportional",
        "partial_rotary_factor": float((divisors[...] == 1).float().mean()),
    }
    text = _sizes(header) | {
        "layer_types": ["sliding_attention" if local else "full_attention" for local in is_local],
        "sliding_window": own("attention.sliding_window"),
        "head_dim": own("attention.key_length_swa"),
        "global_head_dim": own("attention.key_length"),
        "num_key_value_heads": key_heads[True],
        "num_global_key_value_heads": key_heads[False],
        "num_experts": own("expert_count"),
        "top_k_experts": own("expert_used_count"),
        "moe_intermediate_size": own("expert_feed_forward_length"),
        "final_logit_softcapping": own("final_logit_softcapping"),
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": own("rope.freq_base_swa")},
            "full_attention": rotating | {"rope_theta": own("rope.freq_base")},
        },
    }
    canvas_length = header.metadata["diffusion.canvas_length"]
    config: PreTrainedConfig = AutoConfig.for_model(
        "diffusion_gemma", text_config=text, vision_config=dict(_NO_VISION), canvas_length=canvas_length
    )
    return config


def gemma_sampler(header: Header) -> dict[str, Any]:
    """What the file says of the sampler, under the names of a generation config."""
    keys = [key for key in header.metadata if key.startswith("diffusion.eb_")]
    stated = {key.removeprefix("diffusion.eb_"): round(header.metadata[key], 6) for key in keys}
    names = ("t_max", "t_min", "stability_threshold", "confidence_threshold")
    return {name: stated.get(name) for name in names} | {
        "max_denoising_steps": stated.get("max_steps"),
        "sampler_config": EntropyBoundSamplerConfig(bound)
        if (bound := stated.get("entropy_bound"))
        else None,
    }


def gemma_tensors(name: str, header: Header, wanted: Mapping[str, Tensor]) -> dict[str, Entry]:
    """`wanted` are the stock model's tensors, whose vision tower gets zeros."""
    vision = ("model.encoder.vision_tower.", "model.encoder.embed_vision.")
    entries: dict[str, Entry] = {k: torch.zeros(t.shape) for k, t in wanted.items() if k.startswith(vision)}
    for key, tensor in header.tensors.items():
        if key != "rope_freqs.weight":
            entries[_gemma_name(key.removesuffix(".weight")) or key] = entry_of(name, key, tensor)
    return entries


def entry_of(name: str, key: str, tensor: TensorEntry) -> Entry:
    kind, shape = GGMLQuantizationType(tensor.type).name, torch.Size(tensor.shape)
    if kind in _FLOATS:
        return Pending(shape, lambda: _bytes_of(tensor).view(_FLOATS[kind]).view(shape))
    if kind not in BLOCK_TYPES or shape[-1] % BLOCK_TYPES[kind].weights:
        cause = (
            f"{name} stores {key} as {kind}, and torch reads only {', '.join([*BLOCK_TYPES, *_FLOATS])} here"
        )
        raise PlaygroundError(f"{cause}. Use a Q4_K_M, Q5_K_M, Q6_K or Q8_0 file.", "model")
    blocks = BLOCK_TYPES[kind]

    def read(device: torch.device) -> Planes:
        rows = _bytes_of(tensor).view(prod(shape[:-1]), -1)
        # Taking blocks apart makes several copies with a byte for each weight, so it goes in parts.
        parts = [blocks.planes(part.to(device)) for part in rows.split(max(2**24 // shape[-1], 1))]
        return Planes.join(parts, torch.cat).map(lambda plane: plane.unflatten(0, shape[:-1]))

    return StoredWeight(blocks.kind, shape, read, blocks.bytes_held(prod(shape)))


def _own_keys(header: Header) -> Callable[[str], Any]:
    return lambda key: header.metadata[f"{header.architecture}.{key}"]


def _sizes(header: Header) -> dict[str, Any]:
    own = _own_keys(header)
    return {
        "vocab_size": header.tensors["token_embd.weight"].shape[0],
        "hidden_size": own("embedding_length"),
        "intermediate_size": int(np.max(own("feed_forward_length"))),  # it may be listed for each layer
        "num_hidden_layers": own("block_count"),
        "num_attention_heads": own("attention.head_count"),
        "max_position_embeddings": own("context_length"),
        "rms_norm_eps": own("attention.layer_norm_rms_epsilon"),
    }


def _gemma_name(key: str) -> str | None:
    if not key.startswith("blk."):
        return f"model.decoder.{_GEMMA_NAMES[key]}" if key in _GEMMA_NAMES else None
    layer, _, part = key.removeprefix("blk.").partition(".")
    if part == "enc_layer_output_scale":
        return f"model.encoder.language_model.layers.{layer}.layer_scalar"
    return f"model.decoder.layers.{layer}.{_GEMMA_LAYER_NAMES[part]}" if part in _GEMMA_LAYER_NAMES else None


def _bytes_of(tensor: TensorEntry) -> Tensor:
    """Read and not mapped, so that overwriting the file cannot disturb a loaded model."""
    content = torch.empty(stored_bytes(tensor), dtype=torch.uint8)
    with tensor.path.open("rb") as file:
        file.seek(tensor.start)
        if file.readinto(content.numpy().data) < len(content):
            raise EOFError("the file has shrunk")
    return content


def _unpaired(entry: Entry, heads: int) -> Entry:
    """llama.cpp rotates neighbouring rows of a head, and transformers the rows that are half a head apart."""

    def reorder(rows: Tensor) -> Tensor:
        return rows.reshape(heads, len(rows) // heads // 2, 2, *rows.shape[1:]).transpose(1, 2).flatten(0, 2)

    if isinstance(entry, StoredWeight):
        return replace(entry, read=lambda device: entry.read(device).map(reorder))
    return Pending(entry.shape, lambda: reorder(entry[...]))


def _gate_and_up(gate: Any, up: Any) -> Entry:
    if isinstance(gate, StoredWeight) and isinstance(up, StoredWeight):
        return joined([gate, up])
    if isinstance(gate, StoredWeight) or isinstance(up, StoredWeight):
        raise ValueError("only one of the experts' gate and up matrices is quantized")
    experts, outputs, inputs = gate.shape
    return Pending(torch.Size([experts, 2 * outputs, inputs]), lambda: torch.cat([gate[...], up[...]], dim=1))
