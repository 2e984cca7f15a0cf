"""Accuracy and calibration of /v1/decisions on SST-2: python -m benchmarks.decisions dev.tsv

The file has a review on each line, then a tab, then 1 if it is positive and 0 if not.
"""

import argparse
from pathlib import Path
from statistics import fmean

from openai import OpenAI

from benchmarks.serving import started, wait_for
from playground.lab.uncertainty import wilson_interval

BINS = 10
ASKED = "What is the sentiment of this review?"
QUESTIONS = {
    "A choice of two words": {
        "type": "choice",
        "instructions": ASKED,
        "choices": [{"value": "positive"}, {"value": "negative"}],
    },
    "A predicate": {"type": "predicate", "instructions": "Is this review positive?"},
    "A choice of two phrases, by letter": {
        "type": "choice",
        "instructions": ASKED,
        "choices": [{"value": "the critic liked it"}, {"value": "the critic disliked it"}],
    },
}


def calibration_error(confidences: list[float], right: list[bool]) -> float:
    """The mean gap between confidence and accuracy, within bins of equal width."""
    gaps = [0.0] * (BINS + 1)
    for confidence, is_right in zip(confidences, right, strict=True):
        gaps[int(confidence * BINS)] += confidence - is_right
    return sum(map(abs, gaps)) / len(right)


def row(name: str, shares: list[float], truths: list[bool]) -> str:
    right = [(share > 0.5) == truth for share, truth in zip(shares, truths, strict=True)]
    low, high = wilson_interval(fmean(right), len(right))
    confidences = [max(share, 1 - share) for share in shares]
    brier = fmean((share - truth) ** 2 for share, truth in zip(shares, truths, strict=True))
    figures = f"{fmean(confidences):.1%} | {calibration_error(confidences, right):.3f} | {brier:.3f}"
    return f"| {name} | {fmean(right):.1%} ({low:.1%} to {high:.1%}) | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    parser.add_argument("--limit", type=int, default=200)
    arguments = parser.parse_args()
    lines = [line.rpartition("\t") for line in arguments.file.read_text("utf-8").splitlines()]
    reviews, truths = zip(*((text, label == "1") for text, _, label in lines[: arguments.limit]), strict=True)
    with started(f"--model={arguments.model}", "--no-open-browser") as (app, url):
        wait_for(app, url + "health")
        decisions = OpenAI(base_url=url + "v1", api_key="unused").decisions

        def shares_of(names: list[str]) -> list[list[float]]:
            questions = [QUESTIONS[name] for name in names]
            replies = (decisions.create(model="", input=review, questions=questions) for review in reviews)
            firsts = [
                [a if a.type == "predicate" else a.probabilities[0] for a in r.answers] for r in replies
            ]
            return [[first.probability for first in column] for column in zip(*firsts, strict=True)]

        print("| Question | Right (95% interval) | Mean confidence | Calibration error | Brier score |")
        print("|---|---|---|---|---|")
        for name in QUESTIONS:
            print(row(name, shares_of([name])[0], list(truths)), flush=True)
        for name, shares in zip(QUESTIONS, shares_of(list(QUESTIONS)), strict=True):
            print(row(f"{name}, with the others in one pass", shares, list(truths)))


if __name__ == "__main__":
    main()
