"""Tiny autoregressive models with random weights."""

import shutil

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.oracle import ORACLE

SIZES = {"vocab_size": 320, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}

ATTENTION = {"num_attention_heads": 2, "max_position_embeddings": 160}

ARCHITECTURES = {
    "llama": ATTENTION | {"intermediate_size": 32},
    "mistral": ATTENTION | {"intermediate_size": 32, "num_key_value_heads": 1, "sliding_window": 6},
    "openai-gpt": ATTENTION,  # it has no cache
    "mamba": {},
}


def write_tiny_causal(folder, kind):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES, **ARCHITECTURES[kind], bos_token_id=None, eos_token_id=None)
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ORACLE / "llada" / name, folder)
    return model
