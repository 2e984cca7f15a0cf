"""Accuracy against passes for every sampler, on the built-in model: python -m benchmarks.sudoku"""

import argparse
from random import Random
from statistics import fmean

import playground
from playground.engines.sudoku.grids import random_puzzle
from playground.engines.sudoku.puzzles import as_text

CLUES = (36, 30)
SAMPLERS = [
    *({"order": order} for order in ("left_to_right", "random", "confidence", "margin", "entropy")),
    {"block_length": 27},
    *({"steps": steps} for steps in (12, 6, 3, 1)),
    {"threshold": 0.9},
    {"preset": "fast"},
    *({"entropy_bound": bound} for bound in (0.1, 1.0)),
    *({"rule": rule} for rule in ("factor", "stability", "remask")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--puzzles", type=int, default=100)
    parser.add_argument("--model", default="sudoku")
    arguments = parser.parse_args()
    engine, random = playground.load(arguments.model, device="cpu"), Random(2)
    sets = [[random_puzzle(clues, random) for _ in range(arguments.puzzles)] for clues in CLUES]
    print("| Sampler | " + " | ".join(f"Solved, {clues} clues | Passes" for clues in CLUES) + " |")
    print("|---" * (1 + 2 * len(CLUES)) + "|")
    for settings in SAMPLERS:
        row = [", ".join(f"`{name}={value}`" for name, value in settings.items())]
        for pairs in sets:
            traces = [
                engine.generate(as_text(puzzle), seed=seed, **settings)
                for seed, (puzzle, _) in enumerate(pairs)
            ]
            solved = fmean(trace.text == as_text(pair[1]) for trace, pair in zip(traces, pairs, strict=True))
            row += [f"{solved:.1%}", f"{fmean(trace.usage.forward_passes for trace in traces):.1f}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
