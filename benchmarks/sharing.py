"""How much one busy process beside it slows a run: python -m benchmarks.sharing"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from time import perf_counter

import playground
from playground.models.catalogue import FALLBACK

LIBGOMP_DEFAULT = 300_000
PROMPT = "Once upon a time, in a small village by the sea, there lived"


def work(quantization: str) -> None:
    """Answers each line of input with the seconds of one run."""
    engine = playground.load(FALLBACK.name, device="cpu", quantization=quantization)
    for _ in sys.stdin:
        began = perf_counter()
        engine.generate(PROMPT, length=4, seed=0, early_stop=False)
        print(perf_counter() - began, flush=True)


def start_worker(spins: int | None, quantization: str) -> subprocess.Popen[str]:
    """A process for each setting, since libgomp reads it once."""
    variables = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    if spins is not None:
        variables["GOMP_SPINCOUNT"] = str(spins)
    command = [sys.executable, "-m", "benchmarks.sharing", "--worker", "--quantization", quantization]
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def seconds_of(worker: subprocess.Popen[str]) -> float:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantization", default="none")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--spins", type=int, nargs="*", default=[], help="more values of GOMP_SPINCOUNT")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(arguments.quantization)
        return

    settings = {"libgomp's default": LIBGOMP_DEFAULT, "Ours": None} | {str(n): n for n in arguments.spins}
    idle: dict[str, list[float]] = {name: [] for name in settings}
    shared: dict[str, list[float]] = {name: [] for name in settings}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(start_worker(spins, arguments.quantization))
            for name, spins in settings.items()
        }
        for worker in workers.values():
            seconds_of(worker)  # loads, and warms the kernels up
        for _ in range(arguments.rounds):
            for name, worker in workers.items():
                idle[name].append(seconds_of(worker))
                with busy_process():
                    shared[name].append(seconds_of(worker))

    unit = median(idle["libgomp's default"])
    print(f"Medians, as multiples of {unit:.2f} s\n\n| | Idle | Beside a busy process |\n|---|---|---|")
    for name in settings:
        print(f"| {name} | {median(idle[name]) / unit:.2f} | {median(shared[name]) / unit:.2f} |")


if __name__ == "__main__":
    main()
