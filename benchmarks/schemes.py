"""Each quantization against none, with the dual cache: python -m benchmarks.schemes"""

import argparse
from itertools import islice
from time import perf_counter

import torch

import playground
from benchmarks.speed import ours
from benchmarks.workload import SHAPES, interleave, random_checkpoint
from playground.status import format_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llada-sixteenth")
    parser.add_argument("--first-steps", type=int, help="stop early, for a quick look; 16 is one block")
    arguments = parser.parse_args()

    engines, loading = {}, {}
    with random_checkpoint(arguments.shape) as (folder, _):
        for scheme in ("none", "int8", "int4"):
            began = perf_counter()
            engines[scheme] = playground.load(folder, device="cpu", quantization=scheme)
            loading[scheme] = perf_counter() - began
        for steps in (2, arguments.first_steps):  # the first round warms the kernels up
            seconds, _ = interleave({s: islice(ours(e, cache="dual"), steps) for s, e in engines.items()})

    print(
        f"{arguments.shape}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads\n"
    )
    print("| Quantization | Held | Seconds to load | Seconds | Speed |\n|---|---|---|---|---|")
    for scheme, engine in engines.items():
        held, speed = format_bytes(engine.info.bytes_held), seconds["none"] / seconds[scheme]
        print(f"| {scheme} | {held} | {loading[scheme]:.1f} | {seconds[scheme]:.1f} | {speed:.2f} |")


if __name__ == "__main__":
    main()
