"""Time and memory for each kind of input, at one size and at ten times that. Neither may outgrow the job.

Each job runs in a forked process, whose peak is its own. It needs Linux.
"""

import gc
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import torch

import playground
from benchmarks import awkward, tiny_pipeline
from playground.devices.hardware import return_freed_memory
from playground.engines.gguf.header import read_header
from playground.frames import Cell, Delta
from playground.lab.evaluation import agreement
from playground.models.catalogue import FALLBACK
from playground.traces.files import parse_trace
from playground.traces.trace import Trace

ALLOWED_GROWTH = 20  # ten, and room for noise
PATIENCE = 10  # seconds
Job = Callable[[], object]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


NOISE = Cost(0.02, 5)


def jobs(folder: Path) -> Iterator[tuple[str, int, Callable[[int], Job]]]:
    """Each with its smaller size, and what prepares it for a size."""
    text = playground.load(FALLBACK.name, device="cpu")
    images = playground.load(tiny_pipeline.save(folder / "pipeline"), device="cpu")

    def opening(make: Callable[[int], dict]) -> Callable[[int], Job]:
        return lambda size: partial(parse_trace, awkward.as_file(make(size)))

    def header(tokens: int) -> Job:
        (path := folder / "model.gguf").write_bytes(awkward.gguf_header(tokens))
        return partial(read_header, path.name, path)

    def repeating(pattern: list[int], length: int) -> Trace:
        cells = tuple((p, Cell(pattern[p % len(pattern)], "final")) for p in range(length))
        return Trace("", "", {}, 0, [Delta(0, cells=cells)])

    yield "open a trace, frames", 5_000, opening(awkward.growing_text)
    yield "refuse frames that are 0", 25_000, opening(awkward.zero_frames)
    yield "refuse surplus cells", 20_000, opening(awkward.surplus_cells)
    yield "refuse a prompt, characters", 200_000, lambda size: partial(text.stream, awkward.long_text(size))
    yield (
        "read a picture, pixels",
        6_400_000,
        lambda size: partial(images.resolve, {"image": awkward.blank_png(int(size**0.5))}),
    )
    yield (
        "score repetitive text, tokens",
        800,
        lambda size: partial(agreement, repeating([1], size), repeating([1, 2], size)),
    )
    yield "read a GGUF header, tokens", 26_000, header


def measure(job: Job) -> Cost:
    context = multiprocessing.get_context("fork")
    reading, writing = context.Pipe(duplex=False)

    def run() -> None:
        held, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, perf_counter()
        with suppress(playground.PlaygroundError):
            job()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        writing.send(Cost(perf_counter() - began, (peak - held) * 1024 / 1e6))

    return_freed_memory()
    gc.freeze()  # or a collection in the child would copy every page that holds one of the parent's objects
    child = context.Process(target=run)
    child.start()
    cost = reading.recv() if reading.poll(PATIENCE) else Cost(float("inf"), float("inf"))
    child.kill()
    child.join()
    return cost


def main() -> None:
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    outgrown = []
    with TemporaryDirectory() as folder:
        for name, size, prepare in jobs(Path(folder)):
            small, large = measure(prepare(size)), measure(prepare(10 * size))
            costs = (f"{cost.seconds:7.3f} s {cost.megabytes:5.0f} MB" for cost in (small, large))
            print(f"{name:30} {size:>9,}", *costs, flush=True)
            limits = [ALLOWED_GROWTH * max(pair) for pair in zip(small, NOISE, strict=True)]
            if any(value >= limit for value, limit in zip(large, limits, strict=True)):
                outgrown.append(name)
    sys.exit(f"These outgrow the job: {'; '.join(outgrown)}." if outgrown else 0)


if __name__ == "__main__":
    main()
