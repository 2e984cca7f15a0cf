"""The authors' configs, restated for the stock transformers classes that compute the same logits."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers import CONFIG_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, PreTrainedConfig

from playground.errors import PlaygroundError

RawConfig = Mapping[str, Any]

_DECODER_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "max_position_embeddings",
    "rms_norm_eps",
)
_DECODER_OPTIONS = ("intermediate_size", "num_key_value_heads", "head_dim", "hidden_act", "attention_bias")

LLADA_TENSOR_NAMES = {
    r"^model\.transformer\.wte\.": "model.embed_tokens.",
    r"^model\.transformer\.ln_f\.": "model.norm.",
    r"^model\.transformer\.ff_out\.": "lm_head.",
    **{
        rf"^model\.transformer\.blocks\.(\d+)\.{theirs}\.": rf"model.layers.\1.{stock}."
        for theirs, stock in {
            "attn_norm": "input_layernorm",
            "ff_norm": "post_attention_layernorm",
            "q_proj": "self_attn.q_proj",
            "k_proj": "self_attn.k_proj",
            "v_proj": "self_attn.v_proj",
            "attn_out": "self_attn.o_proj",
            "ff_proj": "mlp.gate_proj",
            "up_proj": "mlp.up_proj",
            "ff_out": "mlp.down_proj",
        }.items()
    },
}

_LLADA2_NAME_PARTS = {
    "word_embeddings": "embed_tokens",
    "attention": "self_attn",
    "dense": "o_proj",
    "query_layernorm": "q_norm",
    "key_layernorm": "k_norm",
    "expert_bias": "e_score_correction_bias",
}


def llada(raw: RawConfig) -> PreTrainedConfig:
    _require(raw, block_type="llama", activation_type="silu", layer_norm_type="rms", rope=True, alibi=False)
    _require(raw, include_bias=False, attention_layer_norm=False, input_emb_norm=False, scale_logits=False)
    renamed = {
        "vocab_size": raw.get("embedding_size") or raw["vocab_size"],
        "hidden_size": raw["d_model"],
        "intermediate_size": raw["mlp_hidden_size"],
        "num_hidden_layers": raw["n_layers"],
        "num_attention_heads": raw["n_heads"],
        "num_key_value_heads": raw.get("n_kv_heads"),
        "max_position_embeddings": raw["max_sequence_length"],
        "tie_word_embeddings": raw.get("weight_tying", False),
    }
    return _decoder("llama", {**raw, **renamed})


def llada_moe(raw: RawConfig) -> PreTrainedConfig:
    _require(raw, moe_router_score_function="softmax", qk_layernorm=True, routed_scaling_factor=1)
    _require({**raw, **_rope(raw)}, partial_rotary_factor=1, clip_qkv=None)
    return _decoder(
        "qwen3_moe",
        raw,
        num_experts=raw["num_experts"],
        num_experts_per_tok=raw["num_experts_per_tok"],
        moe_intermediate_size=raw["expert_intermediate_size"],
        norm_topk_prob=bool(raw.get("norm_topk_prob")),
    )


def llada2(raw: RawConfig) -> PreTrainedConfig:
    check_not_llada22(raw)
    _require(raw, score_function="sigmoid", use_bias=False, use_qkv_bias=False, norm_head=False)
    same = ("num_experts_per_tok", "moe_intermediate_size", "first_k_dense_replace", "n_group", "topk_group")
    rope = {"partial_rotary_factor": raw.get("partial_rotary_factor", 1.0), **_rope(raw)}
    return _decoder(
        "glm4_moe",
        {**raw, "rope_parameters": rope},
        **{key: raw[key] for key in same},
        n_routed_experts=raw["num_experts"],
        n_shared_experts=raw["num_shared_experts"],
        routed_scaling_factor=raw["routed_scaling_factor"],
        norm_topk_prob=True,
        use_qk_norm=raw.get("use_qk_norm", True),
    )


def check_not_llada22(raw: RawConfig) -> None:
    """It has LLaDA2.0's type and tensors, so it would load cleanly and give wrong logits."""
    for key in ("expert_capacity", "delete_token_id", "split_token_id"):
        if raw.get(key) is not None:
            cause = f"This model sets {key}, as LLaDA2.2 does, whose routing and sampler do not run here"
            raise PlaygroundError(f"{cause}. Use LLaDA2.0 or LLaDA2.1.", "model")


def llada2_tensors(stored: Mapping[str, Tensor], config: PreTrainedConfig) -> dict[str, Tensor]:
    """Stock names, with the one matrix for queries, keys and values cut into three."""
    heads = (config.num_attention_heads, config.num_key_value_heads)
    tensors: dict[str, Tensor] = {}
    for name, tensor in stored.items():
        name = ".".join(_LLADA2_NAME_PARTS.get(part, part) for part in name.split("."))
        if "query_key_value" in name:
            parts = tensor.tensor_split([heads[0] * config.head_dim, sum(heads) * config.head_dim])
            tensors |= {
                name.replace("query_key_value", f"{kind}_proj"): part
                for kind, part in zip("qkv", parts, strict=True)
            }
        elif stacked := re.fullmatch(r"(.*\.experts)\.(\w+_proj)", name):  # by the authors' trainer
            tensors |= {f"{stacked[1]}.{n}.{stacked[2]}.weight": part for n, part in enumerate(tensor)}
        else:
            tensors[name] = tensor
    return tensors


def nemotron(raw: RawConfig) -> PreTrainedConfig:
    _require(raw, dlm_paradigm="bidirectional", sliding_window=None, attention_bias=False, mlp_bias=False)
    for key in ("llama_4_scaling_beta", "original_max_position_embeddings"):  # they scale the queries
        if _rope(raw).get(key) is None:
            raise KeyError(f"rope_parameters.{key}")
    return _decoder("ministral3", raw)


def qwen3(raw: RawConfig) -> PreTrainedConfig:
    return _decoder("qwen3", raw)


def qwen2(raw: RawConfig) -> PreTrainedConfig:
    return _decoder("qwen2", raw)


def converted_qwen(raw: RawConfig) -> PreTrainedConfig:
    """dllm's conversions are named after the model that they wrap: a2d-qwen2, a2d-qwen3."""
    return _decoder("qwen2" if "qwen2" in raw["model_type"] else "qwen3", raw)


def masked_lm(raw: RawConfig) -> PreTrainedConfig:
    if not has_masked_lm_class(raw):
        raise PlaygroundError(
            f"transformers has no masked LM of the type {raw.get('model_type')!r}.", "model"
        )
    config: PreTrainedConfig = AutoConfig.for_model(**{key: raw[key] for key in raw if key != "auto_map"})
    return config


def has_masked_lm_class(raw: RawConfig) -> bool:
    kind = str(raw.get("model_type"))
    return kind in CONFIG_MAPPING and CONFIG_MAPPING[kind] in MODEL_FOR_MASKED_LM_MAPPING


def _decoder(model_type: str, raw: RawConfig, **extra: Any) -> PreTrainedConfig:
    _require(raw, use_sliding_window=False)
    config: PreTrainedConfig = AutoConfig.for_model(
        model_type,
        **{key: raw[key] for key in _DECODER_SIZES},
        **{key: raw[key] for key in _DECODER_OPTIONS if raw.get(key) is not None},
        rope_parameters=_rope(raw),
        tie_word_embeddings=raw.get("tie_word_embeddings", False),
        use_cache=False,
        **extra,
    )
    return config


def _rope(raw: RawConfig) -> dict[str, Any]:
    """transformers 5 saves as rope_parameters what the authors' configs have at their top."""
    scaling = raw.get("rope_scaling") or {}
    if not raw.get("rope_parameters") and scaling.get("rope_type") != "default":
        _require(raw, rope_scaling=None)
    stated = dict(raw.get("rope_parameters") or scaling)
    kind = stated.get("rope_type") or stated.get("type") or "default"
    return stated | {"rope_type": kind, "rope_theta": stated.get("rope_theta") or raw["rope_theta"]}


def _require(raw: RawConfig, **assumed: Any) -> None:
    """Refuse the variants that would load onto the stock class and then compute something else."""
    for key, value in assumed.items():
        if raw.get(key) not in (value, None):
            raise PlaygroundError(
                f"This model sets {key} to {raw[key]!r}; only {value!r} is supported.", "model"
            )
