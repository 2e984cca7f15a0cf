"""Steps at full model size on a fake card: no tensor is misplaced, and each step copies once each way."""

import json
from copy import copy

import pytest
import torch
from transformers import AutoModelForCausalLM

from playground import quantization
from playground.devices import triton_support
from playground.engines.base import Request
from playground.engines.masked.attention import PACKED
from playground.engines.masked.detection import detect
from playground.engines.masked.static.denoiser import StaticDenoiser
from playground.engines.masked.torch_denoiser import TorchDenoiser
from playground.models.clues import Clues
from tests.support.fake_card import CARD, counted_copies, fake_card
from tests.support.oracle import ORACLE, tiny

SIZES = {
    "llada": {
        "embedding_size": 126464, "d_model": 4096, "mlp_hidden_size": 12288, "n_layers": 32, "n_heads": 32,
        "n_kv_heads": 32,
    },
    "a2d-qwen3-bd3lm": {
        "vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
    },
}  # fmt: skip
SETTINGS = {"length": 64, "cache": "dual", "temperature": 1, "top_p": 0.9, "early_stop": False}
REQUESTS = [
    Request("Name a boat.", SETTINGS | {"frequency_penalty": 1, "eos_penalty": 1}),
    Request("Hi", SETTINGS | {"order": "margin", "entropy_bound": 1}),
]


def full_size(folder):
    raw = json.loads((ORACLE / folder / "config.json").read_text()) | SIZES[folder]
    config = detect(raw, folder, Clues(folder)).family.stock_config(raw)
    with CARD:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation=PACKED)
    return model.eval().requires_grad_(False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "path", "scheme"),
    [
        ("llada", "static", "none"),
        ("a2d-qwen3-bd3lm", "static", "int8"),
        ("a2d-qwen3-bd3lm", "eager", "none"),
    ],
)
def test_a_step_copies_once_each_way(folder, path, scheme, monkeypatch):
    monkeypatch.setattr(triton_support, "why_no_triton", lambda card: None)
    engine = copy(tiny(folder))
    runs = [engine.start(request) for request in REQUESTS]
    with fake_card():
        model = full_size(folder)
        quantization.quantize(model, scheme, CARD)
        static = path == "static"
        engine._denoiser = StaticDenoiser(model, 4096, lambda work: work) if static else TorchDenoiser(model)
        for _ in ("the whole sequence", "a cached window"):
            with counted_copies() as copies:
                engine.step(runs)
            assert copies == {"to the card": 1, "to the host": 1}
    assert [len(run.trace.frames) for run in runs] == [3, 3]


def test_the_fake_card_notices_a_misplaced_tensor_and_a_hidden_copy():
    with fake_card(), counted_copies() as copies:
        on_card = torch.ones(4, device=CARD)
        with pytest.raises(RuntimeError, match=r"two different devices|same device"):
            on_card + torch.ones(4)
        on_card[[1, 2]]
        on_card.new_tensor([1.0, 2.0])
        assert copies == {"to the card": 2}
