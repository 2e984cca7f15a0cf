"""What each quantization costs in quality and time on trained weights: python -m benchmarks.quantization"""

import argparse
import inspect
import random
import statistics
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch

import playground
from playground.models.catalogue import FALLBACK
from playground.quantization import cpu_kernels
from playground.quantization.rotation import rotate
from playground.quantization.weight_only import WeightOnlyMatrix
from playground.sampling.denoiser import Query
from playground.status import format_bytes

# Four model-written paragraphs.
PROSE = Path(__file__).parent.parent / "tests" / "data" / "prose.txt"
MASKED_SHARE = 0.3

Sample = tuple[Query, list[int]]


def masked_samples(engine: Any, paragraphs: list[str], draws: int) -> list[Sample]:
    """Each paragraph with some tokens masked, and those tokens."""
    vocabulary, generator, samples = engine._vocabulary, random.Random(0), []
    for paragraph in paragraphs * draws:
        tokens = [*vocabulary.opening, *vocabulary.encode(paragraph.strip()), *vocabulary.closing]
        rows = sorted(generator.sample(range(1, len(tokens) - 1), round(MASKED_SHARE * len(tokens))))
        masked = [engine._ids.mask if row in rows else token for row, token in enumerate(tokens)]
        samples.append((Query(masked, rows, range(len(tokens))), [tokens[row] for row in rows]))
    return samples


@torch.inference_mode()
def picks(engine: Any, query: Query) -> list[int]:
    tokens: list[int] = engine._denoiser.predict([query])[0].argmax(-1).tolist()
    return tokens


def timed_picks(
    engines: dict[str, Any], samples: list[Sample]
) -> tuple[dict[str, list[int]], dict[str, float]]:
    """Each engine's tokens and seconds. The engines take turns, so that all meet the same machine."""
    picked: dict[str, list[int]] = {name: [] for name in engines}
    seconds = dict.fromkeys(engines, 0.0)
    for query, _ in samples:
        for name, engine in engines.items():
            began = perf_counter()
            picked[name] += picks(engine, query)
            seconds[name] += perf_counter() - began
    return picked, seconds


def share_equal(left: list[int], right: list[int]) -> float:
    return sum(a == b for a, b in zip(left, right, strict=True)) / len(left)


def reference_manual() -> list[str]:
    """Paragraphs of the Python language reference, which every Python installation carries."""
    paragraphs = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    return sorted(p for p in paragraphs if 400 < len(p) < 600 and p[0].isupper() and '"' not in p)[:32]


def source_code() -> list[str]:
    """The last lines of long functions in Python's `statistics`."""
    sources = [inspect.getsource(one) for _, one in inspect.getmembers(statistics, inspect.isfunction)]
    return [source[-600:] for source in sources if len(source) > 600][:16]


def load_all() -> dict[str, Any]:
    load = partial(playground.load, FALLBACK.name, device="cpu")
    engines = {scheme: load(quantization=scheme) for scheme in ("none", "int8", "int4")}
    engines["int8 in float16"] = load(quantization="int8", dtype="float16")
    # Without its own kernels, a CPU holds the weights as a card does.
    with patch.multiple(cpu_kernels, weights_kernel=lambda: None, rows_kernel=lambda: None):
        engines |= {f"{scheme}, weights only": load(quantization=scheme) for scheme in ("int8", "int4")}
        engines["int8, as in a long pass"] = long_passes = load(quantization="int8")
    for matrix in long_passes._denoiser._model.modules():
        if isinstance(matrix, WeightOnlyMatrix):
            matrix.register_forward_pre_hook(lambda _, given: rounded_to_eight_bits(given[0]))
    return engines


def rounded_to_eight_bits(inputs: torch.Tensor) -> torch.Tensor:
    """Rounded in the rotated form, as on a card. A second rotation undoes the first."""
    rows = rotate(inputs)
    steps = rows.abs().amax(1, keepdim=True) / 127
    return rotate((rows / steps).round() * steps).view_as(inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="one row of the table, such as int4")
    only = parser.parse_args().only
    engines = {name: engine for name, engine in load_all().items() if only in (None, name) or name == "none"}
    texts = {
        "everyday prose": (PROSE.read_text().split("\n\n"), 8),
        "Python reference": (reference_manual(), 1),
        "Python source": (source_code(), 1),
    }
    for title, (paragraphs, draws) in texts.items():
        samples = masked_samples(engines["none"], paragraphs, draws)
        truth = [token for _, tokens in samples for token in tokens]
        picked, seconds = timed_picks(engines, samples)
        print(f"\n{title}: {len(truth)} masked positions")
        print("| Quantization | Held | Same token as float32 | Original recovered | Speed |")
        print("|---|---|---|---|---|")
        for scheme, engine in engines.items():
            same, recovered = share_equal(picked[scheme], picked["none"]), share_equal(picked[scheme], truth)
            held, speed = format_bytes(engine.info.bytes_held), seconds["none"] / seconds[scheme]
            print(f"| {scheme} | {held} | {same:.1%} | {recovered:.1%} | {speed:.2f} |")


if __name__ == "__main__":
    main()
