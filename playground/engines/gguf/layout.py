"""How a stock model's sizes and tensors are named in each of llama.cpp's architectures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gguf import GGUFWriter

from playground.errors import PlaygroundError


@dataclass(frozen=True)
class TensorSlot:
    """One tensor of the file."""

    name: str
    stock_name: str  # its stock name; with {} for the expert's number where experts are stacked
    shape: tuple[int, ...]
    paired_heads: int = 0  # if set, each head's two halves are interleaved, for RoPE on adjacent pairs


def check_convertible(name: str, architecture: str, config: Any) -> None:
    """Refuse the variants that llama.cpp would load and then compute differently."""
    if architecture == "modern-bert":
        assumed: dict[str, Any] = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), False)
        assumed |= {"classifier_bias": False, "decoder_bias": True, "tie_word_embeddings": True}
        assumed |= {"hidden_activation": "gelu", "classifier_activation": "gelu"}
        ropes = list(config.rope_parameters.values())
    else:
        assumed = {"hidden_act": "silu", "attention_bias": False, "norm_topk_prob": False}
        assumed["head_dim"] = _head_size(config)
        ropes = [config.rope_parameters]
    found = [(key, getattr(config, key, value), value) for key, value in assumed.items()]
    for key, value, wanted in (*found, *(("rope_type", rope["rope_type"], "default") for rope in ropes)):
        if value != wanted:
            message = f"{name} sets {key} to {value!r}; only {wanted!r} can be converted to GGUF."
            raise PlaygroundError(message, "model")


def write_sizes(writer: GGUFWriter, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_vocab_size(config.vocab_size)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_causal_attention(False)
    if writer.arch == "modern-bert":
        writer.add_layer_norm_eps(config.norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["full_attention"]["rope_theta"])
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
        writer.add_sliding_window(config.local_attention)
        writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
        return
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if writer.arch == "llada-moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def slots(architecture: str, config: Any) -> list[TensorSlot]:
    return list(_encoder(config) if architecture == "modern-bert" else _decoder(architecture, config))


def _decoder(architecture: str, config: Any) -> Iterator[TensorSlot]:
    width, head = config.hidden_size, _head_size(config)
    yield TensorSlot("token_embd.weight", "model.embed_tokens.weight", (config.vocab_size, width))
    yield TensorSlot("output_norm.weight", "model.norm.weight", (width,))
    if not config.tie_word_embeddings:
        yield TensorSlot("output.weight", "lm_head.weight", (config.vocab_size, width))
    elif architecture == "llada-moe":  # the only one that cannot fall back on the embeddings
        yield TensorSlot("output.weight", "model.embed_tokens.weight", (config.vocab_size, width))
    shared = config.num_key_value_heads
    for layer in range(config.num_hidden_layers):
        ours, stock = f"blk.{layer}", f"model.layers.{layer}"
        yield TensorSlot(f"{ours}.attn_norm.weight", f"{stock}.input_layernorm.weight", (width,))
        for part, heads in (("q", config.num_attention_heads), ("k", shared), ("v", shared)):
            name, stock_name = f"{ours}.attn_{part}", f"{stock}.self_attn.{part}"
            paired = heads if architecture == "llada" and part != "v" else 0
            yield TensorSlot(f"{name}.weight", f"{stock_name}_proj.weight", (heads * head, width), paired)
            if architecture == "dream":
                yield TensorSlot(f"{name}.bias", f"{stock_name}_proj.bias", (heads * head,))
            if architecture == "llada-moe" and part != "v":
                yield TensorSlot(f"{name}_norm.weight", f"{stock_name}_norm.weight", (head,))
        yield TensorSlot(f"{ours}.attn_output.weight", f"{stock}.self_attn.o_proj.weight", (width, width))
        yield TensorSlot(f"{ours}.ffn_norm.weight", f"{stock}.post_attention_layernorm.weight", (width,))
        yield from (_experts if architecture == "llada-moe" else _dense)(ours, f"{stock}.mlp", config)


def _dense(ours: str, stock: str, config: Any) -> Iterator[TensorSlot]:
    for part, shape in _gated(config.hidden_size, config.intermediate_size).items():
        yield TensorSlot(f"{ours}.ffn_{part}.weight", f"{stock}.{part}_proj.weight", shape)


def _experts(ours: str, stock: str, config: Any) -> Iterator[TensorSlot]:
    count = config.num_experts
    yield TensorSlot(f"{ours}.ffn_gate_inp.weight", f"{stock}.gate.weight", (count, config.hidden_size))
    for part, shape in _gated(config.hidden_size, config.moe_intermediate_size).items():
        yield TensorSlot(
            f"{ours}.ffn_{part}_exps.weight", f"{stock}.experts.{{}}.{part}_proj.weight", (count, *shape)
        )


def _gated(width: int, inner: int) -> dict[str, tuple[int, int]]:
    return {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}


def _encoder(config: Any) -> Iterator[TensorSlot]:
    width, inner = config.hidden_size, config.intermediate_size
    yield TensorSlot(
        "token_embd.weight", "model.embeddings.tok_embeddings.weight", (config.vocab_size, width)
    )
    yield TensorSlot("token_embd_norm.weight", "model.embeddings.norm.weight", (width,))
    yield TensorSlot("output_norm.weight", "model.final_norm.weight", (width,))
    yield TensorSlot("cls.weight", "head.dense.weight", (width, width))
    yield TensorSlot("cls.norm.weight", "head.norm.weight", (width,))
    for layer in range(config.num_hidden_layers):
        ours, stock = f"blk.{layer}", f"model.layers.{layer}"
        if layer:
            yield TensorSlot(f"{ours}.attn_norm.weight", f"{stock}.attn_norm.weight", (width,))
        yield TensorSlot(f"{ours}.attn_qkv.weight", f"{stock}.attn.Wqkv.weight", (3 * width, width))
        yield TensorSlot(f"{ours}.attn_output.weight", f"{stock}.attn.Wo.weight", (width, width))
        yield TensorSlot(f"{ours}.ffn_norm.weight", f"{stock}.mlp_norm.weight", (width,))
        yield TensorSlot(f"{ours}.ffn_up.weight", f"{stock}.mlp.Wi.weight", (2 * inner, width))
        yield TensorSlot(f"{ours}.ffn_down.weight", f"{stock}.mlp.Wo.weight", (width, inner))


def _head_size(config: Any) -> int:
    return int(config.hidden_size // config.num_attention_heads)
