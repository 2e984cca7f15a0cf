"""The seconds until --help has answered, until the page is reachable, and until a cached model is ready."""

import subprocess
from statistics import median
from time import perf_counter

from benchmarks.serving import APP, started, wait_for
from playground.models.catalogue import FALLBACK

ROUNDS = 3


def one_round() -> dict[str, float]:
    began = perf_counter()
    subprocess.run([*APP, "--help"], check=True, capture_output=True)
    seconds, began = {"--help": perf_counter() - began}, perf_counter()
    with started(f"--model={FALLBACK.name}") as (app, url):
        for name, path in (("page", ""), ("model", "health")):
            wait_for(app, url + path)
            seconds[name] = perf_counter() - began
    return seconds


if __name__ == "__main__":
    rounds = [one_round() for _ in range(ROUNDS)]
    for name in rounds[0]:
        seconds = [measured[name] for measured in rounds]
        print(f"{name:7} {median(seconds):5.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})")
