"""Accuracy against passes for every sampler, on the built-in model: python -m benchmarks.sudoku"""

import argparse
from random import Random

import playground
from playground.engines.sudoku.grids import random_puzzle
from playground.engines.sudoku.puzzles import as_text

SAMPLERS = [
    *({"order": order} for order in ("confidence", "left_to_right", "random", "margin", "entropy")),
    {"block_length": 27},
    *({"steps": steps} for steps in (12, 6, 3, 1)),
    {"threshold": 0.9},
    {"preset": "fast"},
    *({"entropy_bound": bound} for bound in (0.1, 1.0)),
    *({"rule": rule} for rule in ("factor", "stability", "remask")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--puzzles", type=int, default=200)
    parser.add_argument("--clues", type=int, default=30)
    parser.add_argument("--model", default="sudoku")
    arguments = parser.parse_args()
    random = Random(2)
    puzzles = [random_puzzle(arguments.clues, random) for _ in range(arguments.puzzles)]
    variants = {f"`{name}={value}`": {name: value} for one in SAMPLERS for name, value in one.items()}
    result = playground.sweep(
        prompts=[{"prompt": as_text(puzzle), "expected": as_text(solution)} for puzzle, solution in puzzles],
        variants=variants,
        scorer="exact",
        model=arguments.model,
        device="cpu",
        seed=0,
        batch=16,
    )
    print("| Sampler | Solved | 95% interval | Passes | Against the first, in points | p |")
    print("|---|---|---|---|---|---|")
    first = result.points[0]
    for point in result.points:
        row = [point.settings["variant"], f"{point.quality:.1%}"]
        row += ["{:.1%} to {:.1%}".format(*point.interval), f"{point.forward_passes:.1f}"]
        paired = result.paired(point, first)
        gap = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (paired.difference, *paired.interval)))
        row += ["", ""] if point == first else [gap, f"{paired.p:.2g}" if paired.p >= 0.001 else "< 0.001"]
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
