"""DiffusionGemma as llama.cpp's converter lays it out."""

import json
import re

import gguf
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

_RENAMED = [
    (r"encoder\.language_model\.layers\.(\d+)\.layer_scalar", r"blk.\1.enc_layer_output_scale.weight"),
    (r"^model\.(decoder\.)?", ""),
    (r"^layers", "blk"),
    (r"embed_tokens", "token_embd"),
    (r"^norm", "output_norm"),
    (r"self_conditioning\.(pre_norm|gate|up|down)(_proj)?", r"self_cond_\1"),
    (r"self_attn\.o_proj", "attn_output"),
    (r"self_attn\.(\w)(_proj)?", r"attn_\1"),
    (r"input_layernorm", "attn_norm"),
    (r"post_attention_layernorm", "post_attention_norm"),
    (r"pre_feedforward_layernorm\.", "ffn_norm."),
    (r"feedforward_layernorm", "ffw_norm"),
    (r"mlp\.(\w+)_proj", r"ffn_\1"),
    (r"router\.per_expert_scale", "ffn_down_exps.scale"),
    (r"router(\.proj)?", "ffn_gate_inp"),
    (r"experts\.(\w+)_proj", r"ffn_\1_exps.weight"),
    (r"layer_scalar", "layer_output_scale.weight"),
]


def gguf_name(name):
    """None for the vision tower, which the file lacks."""
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return None if name.startswith("encoder.") else name


def type_of(name, shape, file_type):
    """llama.cpp's choices. A row that is no multiple of 256 falls back on a type with smaller blocks."""
    if len(shape) == 1 or "ffn_gate_inp" in name or file_type == "F32":
        return GGMLQuantizationType.F32
    layer = int(name.split(".")[1]) if name.startswith("blk") else 1
    gets_more_bits = name.startswith("token") or (re.search("ffn_down|attn_v", name) and layer % 2 == 0)
    kind = "Q6_K" if gets_more_bits and file_type.endswith("_M") else file_type.removesuffix("_M")
    fallback = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
    return GGMLQuantizationType[fallback.get(kind, kind) if shape[-1] % 256 else kind]


def blocks_of(weights, kind, random):
    """The gguf package cannot round to the K types, so their blocks are random, with plausible scales."""
    if not kind.name.endswith("_K"):
        return gguf.quantize(weights, kind)
    count, size = GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(weights.size // count, size), dtype=np.uint8)
    units = {"Q4_K": [1e-4, 7e-4], "Q5_K": [5e-5, 7e-4], "Q6_K": [2e-5]}[kind.name]
    halves = (units * random.uniform(0.5, 1.5, (len(blocks), 1))).astype(np.float16).view(np.uint8)
    blocks[:, slice(-2, None) if kind.name == "Q6_K" else slice(4)] = halves
    return blocks.reshape(*weights.shape[:-1], -1)


def sizes_in_metadata(config):
    text = config.text_config
    local, whole = text.per_layer_config[0], text.per_layer_config[text.num_hidden_layers - 1]
    pattern = [kind == "sliding_attention" for kind in text.layer_types]
    own = {
        "block_count": text.num_hidden_layers,
        "context_length": text.max_position_embeddings,
        "embedding_length": text.hidden_size,
        "feed_forward_length": text.intermediate_size,
        "expert_count": text.num_experts,
        "expert_used_count": text.top_k_experts,
        "expert_feed_forward_length": text.moe_intermediate_size,
        "attention.head_count": text.num_attention_heads,
        "attention.head_count_kv": [
            (local if is_local else whole).num_key_value_heads for is_local in pattern
        ],
        "attention.key_length": whole.head_dim,
        "attention.key_length_swa": local.head_dim,
        "attention.sliding_window": text.sliding_window,
        "attention.sliding_window_pattern": pattern,
        "attention.layer_norm_rms_epsilon": text.rms_norm_eps,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    }
    return {f"diffusion-gemma.{k}": v for k, v in own.items()} | {
        "diffusion.canvas_length": config.canvas_length
    }


def rope_divisors(head_size):
    return np.array([1] * (head_size // 8) + [1e30] * (head_size * 3 // 8), np.float32)


def write_gemma_gguf(folder, path, file_type, metadata=None):
    """The checkpoint in `folder` is rewritten too, with the weights that the gguf package reads back."""
    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    writer, random = gguf.GGUFWriter(path, "diffusion-gemma"), np.random.default_rng(0)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    keys = sizes_in_metadata(config) | {
        "tokenizer.chat_template": tokenizer.chat_template,
        "tokenizer.ggml.model": "gemma4",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if n in tokenizer.all_special_ids else 1 for n in range(len(tokens))],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in merges],
        "tokenizer.ggml.add_bos_token": True,
        **{
            f"tokenizer.ggml.{role}_token_id": n
            for n, role in enumerate(("padding", "eos", "bos", "unknown"))
        },
    }
    for key, value in (keys | (metadata or {})).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.add_tensor("rope_freqs.weight", rope_divisors(keys["diffusion-gemma.attention.key_length"]))
    tensors = load_file(folder / "model.safetensors")
    for name, weights in tensors.items():
        if own := gguf_name(name):
            blocks = blocks_of(weights, kind := type_of(own, weights.shape, file_type), random)
            writer.add_tensor(own, blocks, raw_dtype=kind)
            tensors[name] = gguf.dequantize(blocks, kind)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
