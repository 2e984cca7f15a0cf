"""The likelihood of a continuation."""

from itertools import permutations
from statistics import fmean

import pytest
import torch

import playground
from playground import PlaygroundError
from playground.sampling.denoiser import Query
from tests.support.causal import write_tiny_causal
from tests.support.oracle import tiny

PROMPT = [11, 12, 13, 14, 15, 16]


@torch.inference_mode()
def in_order(engine, tokens, order, shift=0, block=None):
    """The log-likelihood of writing the tokens one at a time, in this order."""
    canvas, total = [*PROMPT, *[engine._ids.mask] * 8], 0.0
    for index in order:
        position = len(PROMPT) + index
        start = position // block * block if block else 0
        seen = canvas[: start + block if block else len(PROMPT) + len(tokens)]
        [logits] = engine._denoiser.predict(
            [Query(seen, [position - shift], range(len(seen)), None, block, start)]
        )
        total += float(logits[0].log_softmax(-1)[tokens[index]])
        canvas[position] = tokens[index]
    return total


@pytest.mark.parametrize(("folder", "shift"), [("llada", 0), ("dream", 1)])
def test_the_score_is_the_mean_over_all_orders(folder, shift):
    engine, tokens = tiny(folder), [40, 50, 60]
    mean = fmean(in_order(engine, tokens, order, shift) for order in permutations(range(3)))
    assert engine.score(PROMPT, tokens) == pytest.approx(mean, abs=1e-3)


def test_a_block_causal_model_is_scored_block_by_block():
    engine, tokens = tiny("sdar"), [40, 50, 60, 70]  # its blocks of four cut these in the middle
    orders = [(*first, *second) for first in permutations((0, 1)) for second in permutations((2, 3))]
    mean = fmean(in_order(engine, tokens, order, block=4) for order in orders)
    assert engine.score(PROMPT, tokens) == pytest.approx(mean, abs=1e-3)


def test_the_estimate_is_seeded_and_centres_on_the_whole_sum():
    engine, tokens = tiny("llada"), [40, 50, 60, 70, 80, 90]
    estimates = [engine.score(PROMPT, tokens, samples=32, seed=seed) for seed in (0, 0, 1, 2, 3, 4)]
    assert estimates[0] == estimates[1] != estimates[2]
    assert fmean(estimates[1:]) == pytest.approx(engine.score(PROMPT, tokens, samples=63), rel=0.03)


def test_an_autoregressive_score_is_exact(tmp_path):
    model, tokens = write_tiny_causal(tmp_path, "llama"), [40, 50, 60]
    loss = model(torch.tensor([PROMPT + tokens]), labels=torch.tensor([[-100] * 6 + tokens])).loss.item()
    with playground.load(tmp_path, device="cpu") as engine:
        assert engine.score(PROMPT, tokens) == pytest.approx(-3 * loss, abs=1e-3)


def test_trained_weights_prefer_the_true_ending_wherever_the_space_stands(modernbert):
    paris = modernbert.score("The capital of France is", " Paris.")
    assert 0 > paris > modernbert.score("The capital of France is", " Rome.") + 2
    assert modernbert.score("The capital of France is ", "Paris.") == paris
    assert modernbert.score("The capital of France is ", "") == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"continuation": None}, "text or a list of token ids"),
        ({"continuation": [10**6]}, "A token id must be"),
        ({"continuation": "a b " * 1000}, "context"),
        ({"continuation": "a", "samples": 0}, "samples must be"),
    ],
)
def test_what_cannot_be_scored_is_refused(arguments, cause):
    with pytest.raises(PlaygroundError, match=cause):
        tiny("llada").score("A boat", **arguments)
