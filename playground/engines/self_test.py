"""Runs the text engine on a tiny random model, made on the spot, and holds it to transformers on the CPU."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM

from playground.devices.hardware import BUILDING
from playground.engines.base import ModelInfo
from playground.engines.recognition import find_loader
from playground.models.spec import ModelSpec
from playground.settings.loading import LoadOptions

_PROMPT = list(range(40, 64))
_LENGTH = 16
_SETTINGS: dict[str, Any] = {
    "length": _LENGTH,
    "steps": _LENGTH,
    "order": "left_to_right",
    "early_stop": False,
}
# In standard deviations of the logits. A token picked blindly is nearly three below the best.
_EXACT, _ROUNDED = 0.001, 0.5


@dataclass(frozen=True)
class SelfTest:
    info: ModelInfo
    faults: tuple[str, ...]


def self_test(options: LoadOptions) -> SelfTest:
    # Windows cannot delete a file that is still mapped.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        reference, mask = _write_model(Path(folder))
        with find_loader(ModelSpec.parse(folder, options).with_options(family="mdlm")).load() as engine:
            is_exact = engine.info.dtype == "float32" and engine.info.quantization == "none"
            faults = []
            for cache in ("none", "dual"):
                trace = engine.generate(_PROMPT, cache=cache, block_length=8, temperature=0, **_SETTINGS)
                shortfall = _shortfall(reference, list(trace.frames[-1].token_ids), mask)
                if not shortfall <= (_EXACT if is_exact and cache == "none" else _ROUNDED):
                    faults.append(f"With cache {cache}, the engine chose other tokens than the model's best.")
            return SelfTest(engine.info, tuple(faults))


def _write_model(folder: Path) -> tuple[Any, int]:
    pieces = [*sorted(ByteLevel.alphabet()), "<|endoftext|>", "<|mask|>"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    Qwen2Tokenizer(vocab=vocabulary, merges=[], mask_token="<|mask|>").save_pretrained(folder)
    shape: dict[str, Any] = {
        "vocab_size": 320,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "tie_word_embeddings": False,
    }
    with BUILDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = Qwen3ForCausalLM(Qwen3Config(**shape, initializer_range=0.05)).eval()
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(shape | {"model_type": "a2d-qwen3"}))
    return model, vocabulary["<|mask|>"]


@torch.no_grad()
def _shortfall(reference: Any, tokens: list[int], mask: int) -> float:
    """How far the tokens' logits are below the best, on average, each given the tokens before it."""
    canvases = torch.tensor([_PROMPT + tokens[:done] + [mask] * (_LENGTH - done) for done in range(_LENGTH)])
    sees_all = torch.zeros(_LENGTH, 1, canvases.shape[1], canvases.shape[1])
    steps = torch.arange(_LENGTH)
    logits = reference(canvases, attention_mask=sees_all).logits[steps, len(_PROMPT) + steps]
    spread = logits.std()
    logits[:, mask] = -torch.inf
    return float((logits.amax(1) - logits[steps, tokens]).mean() / spread)
