"""What a step costs on a card, for each step path and scheme: python -m benchmarks.cuda"""

import argparse
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch

import playground
from benchmarks.workload import PROMPT, SHAPES, TOKENIZER, WORK, resized
from playground import quantization
from playground.engines.base import Request

# Without a card it runs on the CPU, only so that a test can see that it does.
HAS_CARD = torch.cuda.is_available()
CARD = torch.device("cuda:0" if HAS_CARD else "cpu")
BATCH = 16
STEPS_A_BLOCK = WORK["steps"] * WORK["block_length"] // WORK["length"]
HEADING = (
    f"| Step path | Scheme | Cached step, ms | Full step, ms | Tokens a second | {BATCH} at once "
    "| Held, GB | Reserved, GB | Load, s | Notice |\n" + "|---" * 10 + "|"
)

# Each in its family's own layout: a tiny checkpoint of the family, and the real model's sizes.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3-0.6b": (TOKENIZER.name, SHAPES["qwen3-0.6b"] | {"head_dim": 128}),
    "llada-8b": ("llada", {
        "embedding_size": 126464, "d_model": 4096, "mlp_hidden_size": 12288, "n_layers": 32, "n_heads": 32,
        "n_kv_heads": 32,
    }),
    "llada-moe-7b": ("llada-moe", {
        "vocab_size": 157184, "hidden_size": 2048, "expert_intermediate_size": 1024, "num_hidden_layers": 16,
        "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128, "num_experts": 64,
        "num_experts_per_tok": 8,
    }),
    "tiny": (TOKENIZER.name, {}),
}  # fmt: skip


def step_times(engine: Any, requests: int = 1, blocks: int = 4) -> list[float]:
    """Whole steps in ms, with sampling and frames. Each ends with a copy to the host, so none overlap."""
    settings = WORK | {"cache": "dual"}
    runs = [engine.start(Request(PROMPT[i:] + PROMPT[:i], settings)) for i in range(requests)]
    times = []
    for _ in range(blocks * STEPS_A_BLOCK):
        began = perf_counter()
        engine.step(runs)
        times.append(1000 * (perf_counter() - began))
    for run in runs:
        engine.release(run)
    return times


def measure(folder: Path, **options: Any) -> str:
    began = perf_counter()
    with playground.load(folder, device=str(CARD), **options) as engine:
        load = perf_counter() - began
        runs = [step_times(engine) for _ in range(3)]
        batch = WORK["steps"] // STEPS_A_BLOCK * sum(step_times(engine, BATCH, blocks=2)[STEPS_A_BLOCK:])
        reserved, info = torch.cuda.memory_reserved(CARD) if HAS_CARD else 0, engine.info
    cached = median(time for run in runs for step, time in enumerate(run) if step % STEPS_A_BLOCK)
    full = median(time for run in runs for time in run[::STEPS_A_BLOCK])
    alone, together = (1000 * WORK["length"] / ms for ms in (median(map(sum, runs)), batch / BATCH))
    sizes = f"{info.bytes_held / 1e9:.1f} | {reserved / 1e9:.1f}"
    figures = f"{cached:.2f} | {full:.2f} | {alone:,.0f} | {together:,.0f} | {sizes} | {load:.0f}"
    return f"| {info.step_path} | {info.quantization} | {figures} | {info.notice or ''} |"


def bytes_a_second() -> float:
    """Read plus written, in a large copy."""
    source = torch.randint(256, (2**29,), dtype=torch.uint8, device=CARD)
    target, times = torch.empty_like(source), []
    for _ in range(10):
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record()
        target.copy_(source)
        ended.record()
        ended.synchronize()
        times.append(began.elapsed_time(ended) / 1000)
    return 2 * source.nbytes / median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shape", choices=MODELS, action="append", help="repeatable; the first two by default"
    )
    shapes = parser.parse_args().shape or list(MODELS)[:2]
    if HAS_CARD:
        print(f"{torch.cuda.get_device_name(CARD)} copies {bytes_a_second() / 1e12:.2f} TB a second.")
    sides = [
        {"cuda_graphs": False},
        {"compile": False},
        *({"quantization": q} for q in quantization.offered(CARD)),
    ]
    for shape in shapes:
        print(f"\n### {shape}\n")
        try:
            with resized(*MODELS[shape], str(CARD)) as (folder, _):
                print(HEADING)
                for options in sides:
                    print(measure(folder, **options), flush=True)
        except (torch.OutOfMemoryError, playground.PlaygroundError) as error:
            print(f"\nLeft out: {str(error).partition('. ')[0]}.")


if __name__ == "__main__":
    main()
