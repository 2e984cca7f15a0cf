"""A sweep on one and on two one-thread replicas: python -m benchmarks.replicas"""

import argparse
import os
from time import perf_counter
from typing import NamedTuple

import playground
from benchmarks.batching import PROMPTS
from playground.lab.sweep.results import Sweep
from playground.models.catalogue import FALLBACK


class Timing(NamedTuple):
    start: float  # until the model has loaded
    runs: float
    texts: list[str | None]


def timed(model: str, seeds: int, replicas: int | None) -> Timing:
    began, loaded = perf_counter(), []

    def note(sweep: Sweep) -> None:
        if not loaded and "Loading" not in sweep.status:
            loaded.append(perf_counter())

    result = playground.sweep(
        prompts=[{"prompt": prompt, "expected": "a"} for prompt in PROMPTS],
        vary={"seed": range(seeds)},
        model=model,
        device="cpu",
        replicas=replicas,
        progress=note,
        **{"length": 16, "steps": 8, "temperature": 0.7, "lookahead": "off"},
    )
    assert all(cell.text is not None for cell in result.cells), result.cells[0].error
    return Timing(loaded[0] - began, perf_counter() - loaded[0], [cell.text for cell in result.cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=FALLBACK.name)
    parser.add_argument("--seeds", type=int, default=16, help="Each is run with 16 prompts.")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    ways = {"this process": None, "one replica": 1, "two replicas": 2}
    timings = {name: timed(arguments.model, arguments.seeds, count) for name, count in ways.items()}
    for name, timing in timings.items():
        print(f"{name}: {timing.start:.1f} s to start, {timing.runs:.1f} s for {len(timing.texts)} runs")
    here, one, two = timings.values()
    whole = (one.start + one.runs) / (two.start + two.runs)
    print(f"Two replicas against one: {one.runs / two.runs:.2f} times, or {whole:.2f} with the start")
    print(f"The same texts: {here.texts == one.texts == two.texts}")


if __name__ == "__main__":
    main()
