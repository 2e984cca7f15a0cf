"""The work that the speed benchmarks share: random weights at a real model's shape."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from playground.devices.hardware import return_freed_memory
from playground.engines.masked.detection import detect
from playground.models.clues import Clues

TOKENIZER = Path(__file__).parent.parent / "tests" / "data" / "oracle" / "a2d-qwen3-mdlm"
MASK = 301
PROMPT = list(range(64))
WORK = {"length": 128, "block_length": 32, "steps": 64, "early_stop": False, "temperature": 0}

_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "qwen3-0.6b": dict(zip(_SIZES, (151936, 1024, 3072, 28, 16, 8), strict=True), tie_word_embeddings=True),
    "llada-8b": dict(zip(_SIZES, (126464, 4096, 12288, 32, 32, 32), strict=True), tie_word_embeddings=False),
    # A sixteenth of its layers and vocabulary, at its full width, for a CPU.
    "llada-sixteenth": dict(
        zip(_SIZES, (7904, 4096, 12288, 2, 32, 32), strict=True), tie_word_embeddings=False
    ),
    # The real vocabulary on almost no model, for measuring what happens outside it.
    "thin": dict(zip(_SIZES, (151936, 32, 32, 1, 1, 1), strict=True), tie_word_embeddings=True),
}


def random_checkpoint(shape: str, device: str = "cpu") -> AbstractContextManager[tuple[Path, Any]]:
    """One of SHAPES as a Qwen3, which the plain loop can run too."""
    config = AutoConfig.for_model("qwen3", head_dim=128, max_position_embeddings=4096, **SHAPES[shape])
    return resized(TOKENIZER.name, config.to_dict() | {"model_type": "a2d-qwen3"}, device)


@contextmanager
def resized(tiny: str, changes: Mapping[str, Any], device: str) -> Iterator[tuple[Path, Any]]:
    """A tiny checkpoint of the tests, with a changed config and random weights drawn on `device`.

    It gives a folder that the playground loads, and the config under which transformers loads it.
    """
    with TemporaryDirectory() as name:
        folder = Path(name) / tiny
        shutil.copytree(TOKENIZER.with_name(tiny), folder, ignore=shutil.ignore_patterns("*.safetensors*"))
        raw = json.loads((folder / "config.json").read_text()) | dict(changes)
        config = detect(raw, tiny, Clues(tiny)).family.stock_config(raw)
        torch.manual_seed(0)
        with torch.device(device):
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(raw))
        return_freed_memory()
        yield folder, config


def interleave(sides: Mapping[str, Iterator[Any]]) -> tuple[dict[str, float], dict[str, Any]]:
    """Step each side in turn, so that all meet the same machine. Gives their seconds and last values."""
    seconds, last, going = dict.fromkeys(sides, 0.0), {}, dict(sides)
    while going:
        for name, side in list(going.items()):
            began = perf_counter()
            try:
                last[name] = next(side)
            except StopIteration:
                del going[name]
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name] += perf_counter() - began
    return seconds, last
