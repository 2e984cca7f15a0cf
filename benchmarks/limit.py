"""How near float32 steps come to what this CPU can do at all: python -m benchmarks.limit"""

import argparse
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch

import playground
from benchmarks.speed import ours
from benchmarks.workload import SHAPES, interleave, random_checkpoint
from playground.quantization.cpu_matrices import PackedMatrix

SIDE = 2048


def repeated(work: Callable[[], object]) -> Iterator[None]:
    while True:
        work()
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llada-sixteenth")
    parser.add_argument("--steps", type=int, default=32, help="16 is one block")
    arguments = parser.parse_args()
    with random_checkpoint(arguments.shape) as (folder, _):
        engine: Any = playground.load(folder, device="cpu")
    products: list[tuple[int, int]] = []  # the rows of each, and the bytes of its weights
    for matrix in engine._denoiser._model.modules():
        if isinstance(matrix, PackedMatrix):
            matrix.register_forward_pre_hook(
                lambda matrix, given: products.append((given[0][..., 0].numel(), matrix.bytes_held))
            )
    square, memory = torch.randn(SIDE, SIDE), torch.ones(2**28)
    packed = PackedMatrix(square)
    others = {"MKL": lambda: square @ square, "oneDNN": lambda: packed(square), "read": memory.sum}
    for steps in (2, arguments.steps):  # the first round warms the kernels up
        products.clear()
        sides = {"ours": ours(engine, cache="dual")} | {name: repeated(work) for name, work in others.items()}
        seconds, _ = interleave({name: islice(side, steps) for name, side in sides.items()})

    rate = steps * 2 * SIDE**3 / min(seconds["MKL"], seconds["oneDNN"])
    reading = steps * memory.nbytes / seconds["read"]
    least = sum(max(rows * size / 2 / rate, size / reading) for rows, size in products)
    reached = sum(rows * size / 2 for rows, size in products) / seconds["ours"]
    print(f"A large product reaches {rate / 1e9:.0f} GFLOP/s. Memory is read at {reading / 1e9:.0f} GB/s.")
    print(f"Whole steps reach {reached / 1e9:.0f} GFLOP/s, which is {reached / rate:.0%} of that rate.")
    print(f"They take {seconds['ours']:.1f} s. At those limits their products would take {least:.1f} s.")


if __name__ == "__main__":
    main()
