"""generate_many against a loop over generate: python -m benchmarks.batching"""

import argparse
from statistics import median
from time import perf_counter

import playground
from playground.models.catalogue import FALLBACK

COUNTRIES = (
    "France Japan Peru Kenya Spain Egypt Chile India Italy Cuba Norway Greece Canada Poland Iran China"
)
PROMPTS = [f"The capital of {country} is" for country in COUNTRIES.split()]
SETTINGS = {"length": 4, "lookahead": "off", "seed": 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=FALLBACK.name)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    engine = playground.load(arguments.model, device="cpu")
    ways = {
        "one by one": lambda: [engine.generate(prompt, **SETTINGS) for prompt in PROMPTS],
        "generate_many": lambda: engine.generate_many(PROMPTS, progress=False, **SETTINGS),
    }
    alone, together = ([trace.text for trace in way()] for way in ways.values())  # this also warms up
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(arguments.rounds):
        for name, way in ways.items():
            began = perf_counter()
            way()
            seconds[name].append(perf_counter() - began)
    slow, quick = map(median, seconds.values())
    print(f"{len(PROMPTS)} prompts: {slow:.2f} s one by one, {quick:.2f} s batched, {slow / quick:.1f} times")
    print(f"The same texts: {alone == together}")


if __name__ == "__main__":
    main()
