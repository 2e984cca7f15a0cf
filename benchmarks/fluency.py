"""What caches and thresholds cost in fluency on trained weights: python -m benchmarks.fluency"""

import argparse
import math
from itertools import pairwise
from statistics import mean, stdev
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import playground
from playground import Trace
from playground.models.catalogue import FALLBACK

JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (
    "Once upon a time, in a small village by the sea, there lived",
    "The best way to learn a new language is",
    "Scientists have discovered that",
    "When the train finally arrived, she",
    "The history of the city begins",
    "To bake good bread, you need",
    "In the second half of the match, the home team",
    "The main difference between cats and dogs is",
)
VARIANTS: dict[str, dict[str, Any]] = {
    "exact": {},
    "prefix cache": {"cache": "prefix"},
    "dual cache": {"cache": "dual"},
    "threshold 0.9": {"threshold": 0.9},
    "threshold 0.5": {"threshold": 0.5},
    "fast preset": {"preset": "fast"},
}


class Judge:
    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(JUDGE)
        self._model = AutoModelForCausalLM.from_pretrained(JUDGE, dtype=torch.float32)

    @torch.inference_mode()
    def loss(self, trace: Trace) -> float:
        """The mean negative log-likelihood of the answer's tokens, given the prompt."""
        prompt, answer = (self._tokenizer(text)["input_ids"] for text in (trace.prompt, trace.text))
        labels = torch.tensor([[-100] * len(prompt) + answer])
        return float(self._model(torch.tensor([prompt + answer]), labels=labels).loss)


def distinct_pairs(text: str) -> float:
    pairs = list(pairwise(text.lower().split()))
    return len(set(pairs)) / max(len(pairs), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--show", action="store_true", help="print the texts too")
    arguments = parser.parse_args()
    engine = playground.load(FALLBACK.name, device="cpu")
    traces: dict[str, list[Trace]] = {name: [] for name in VARIANTS}
    for seed, prompt in enumerate(PROMPTS * arguments.seeds):
        for name, settings in VARIANTS.items():
            traces[name].append(engine.generate(prompt, seed=seed, **settings))
            if arguments.show:
                print(f"{name:14} {prompt}|{traces[name][-1].text!r}")

    judge = Judge()
    exact_seconds = sum(trace.frames[-1].elapsed for trace in traces["exact"])
    print("| | Passes | Seconds | Speed | Perplexity (± one standard error) | Distinct word pairs |")
    print("|---|---|---|---|---|---|")
    for name, runs in traces.items():
        seconds, losses = sum(t.frames[-1].elapsed for t in runs), [judge.loss(trace) for trace in runs]
        perplexity = math.exp(mean(losses))
        error = perplexity * stdev(losses) / len(runs) ** 0.5
        print(
            f"| {name} | {mean(t.usage.forward_passes for t in runs):.1f} | {seconds / len(runs):.2f}"
            f" | {exact_seconds / seconds:.2f} | {perplexity:.1f} ± {error:.1f}"
            f" | {mean(distinct_pairs(t.text) for t in runs):.0%} |"
        )


if __name__ == "__main__":
    main()
