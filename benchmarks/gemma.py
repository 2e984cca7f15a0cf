"""A pass of DiffusionGemma against transformers' generate, on random weights: python -m benchmarks.gemma

A card takes the whole model in bfloat16. A CPU takes two of its layers, at full width, in float32.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, DiffusionGemmaConfig, PreTrainedTokenizerFast

from benchmarks.workload import PROMPT, TOKENIZER
from playground import process, quantization
from playground.devices.hardware import return_freed_memory
from playground.engines.base import GEMMA, ModelInfo
from playground.engines.gemma.loader import gemma_engine
from playground.engines.text.vocabulary import Vocabulary
from playground.settings.loading import LoadOptions

BLOCK, EXPERTS, LAYERS = 256, 128, 30
CARD_BYTES_NEEDED = 64e9
PUBLISHED = {
    "vocab_size": 262_144, "hidden_size": 2816, "intermediate_size": 2112, "num_attention_heads": 16,
    "num_key_value_heads": 8, "num_global_key_value_heads": 2, "head_dim": 256, "global_head_dim": 512,
    "num_experts": EXPERTS, "top_k_experts": 8, "moe_intermediate_size": 704, "sliding_window": 1024,
    "max_position_embeddings": 262_144,
}  # fmt: skip
NARROW = {"vocab_size": 1024, "hidden_size": 128, "moe_intermediate_size": 32, "head_dim": 32}
UNUSED_VISION = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def random_model(layers: int, sizes: dict[str, int], device: torch.device) -> Any:
    kinds = (["sliding_attention"] * 5 + ["full_attention"]) * 5
    text = PUBLISHED | sizes | {"num_hidden_layers": layers, "layer_types": kinds[-layers:]}
    config = DiffusionGemmaConfig(text_config=text, vision_config=UNUSED_VISION, canvas_length=BLOCK)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    torch.manual_seed(0)
    with device:
        return AutoModelForImageTextToText.from_config(config, dtype=dtype).eval().requires_grad_(False)


def milliseconds(run: Callable[[], object], passes: int, rounds: int) -> float:
    """For one pass, with its share of reading the prompt. The first round only warms up."""
    times = []
    for _ in range(rounds + 1):
        began = perf_counter()
        run()
        times.append(1000 * (perf_counter() - began) / passes)
    return median(times[1:])


def stock_run(model: Any, passes: int) -> list[int]:
    prompt = torch.tensor([PROMPT], device=model.device)
    tokens: list[int] = model.generate(prompt, max_new_tokens=BLOCK, max_denoising_steps=passes)[0].tolist()
    return tokens


def experts_read(model: Any, passes: int) -> float:
    """The mean for one layer in one pass. Routing that favoured a few would make a pass too quick."""
    counts: list[int] = []
    hooks = [
        layer.experts.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[1].unique())))
        for layer in model.model.decoder.layers
    ]
    stock_run(model, passes)
    for hook in hooks:
        hook.remove()
    return fmean(counts)


def our_pass(model: Any, scheme: str, passes: int, rounds: int) -> tuple[str, float]:
    """What it ran as, and its time. The model is quantized in place."""
    quantization.quantize(model, scheme, model.device)
    return_freed_memory()
    info = ModelInfo(GEMMA, GEMMA, model.device.type, str(model.dtype), scheme, 0, context=4096)
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_file=str(TOKENIZER / "tokenizer.json")), None)
    with gemma_engine(info, model, vocabulary, (), None, LoadOptions()) as engine:
        run = partial(engine.generate, PROMPT, length=BLOCK, steps=passes, seed=0)
        name = f"Ours, `{scheme}`, {engine.info.step_path} {engine.info.notice or ''}".strip()
        return name, milliseconds(run, passes, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrow", action="store_true", help="a small model, only to see that this runs")
    sizes = NARROW if parser.parse_args().narrow else {}
    process.prepare_for_models()
    on_a_card = torch.cuda.is_available()
    if on_a_card and not sizes and torch.cuda.mem_get_info()[0] < CARD_BYTES_NEEDED:
        print(f"Left out: it needs a card with {CARD_BYTES_NEEDED / 1e9:.0f} GB.")
        return
    device, layers, passes = (
        (torch.device("cuda", 0), LAYERS, 24) if on_a_card else (torch.device("cpu"), 2, 4)
    )
    model = random_model(layers, sizes, device)
    print(f"{layers} layers. A pass reads {experts_read(model, 2):.0f} of each layer's {EXPERTS} experts.\n")
    stock = milliseconds(partial(stock_run, model, passes), passes, rounds=2)
    print(f"| Loop | A pass, ms | Times as fast |\n|---|---|---|\n| `generate` | {stock:,.1f} | 1 |")
    for scheme in ("none", "int8") if on_a_card else ("none",):
        name, ours = our_pass(model, scheme, passes, rounds=2)
        print(f"| {name} | {ours:,.1f} | {stock / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
