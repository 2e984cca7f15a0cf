"""The engine against the plain loop on the stock class: python -m benchmarks.speed"""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from transformers import Qwen3ForCausalLM

import playground
from benchmarks.workload import MASK, PROMPT, SHAPES, WORK, interleave, random_checkpoint
from playground.engines.base import Request


@torch.inference_mode()
def plain_loop(model: Any) -> Iterator[list[int]]:
    """What the public demos do: the whole model, and a float64 softmax over every position, at every step."""
    length, block, start = WORK["length"], WORK["block_length"], len(PROMPT)
    per_step = length // WORK["steps"]
    tokens = torch.tensor([PROMPT + [MASK] * length], device=model.device)
    everything = torch.zeros(1, 1, start + length, start + length, dtype=model.dtype, device=model.device)
    for step in range(WORK["steps"]):
        logits = model(tokens, attention_mask=everything, use_cache=False).logits[0]
        probabilities = logits.double().softmax(-1)
        logits[:, MASK] = -torch.inf
        proposals = logits.argmax(-1)
        confidence = probabilities.gather(-1, proposals[:, None])[:, 0]
        confidence[tokens[0] != MASK] = -1
        confidence[start + (step * per_step // block + 1) * block :] = -1
        chosen = confidence.topk(per_step).indices
        tokens[0, chosen] = proposals[chosen]
        yield tokens[0, start:].tolist()


def ours(engine: Any, requests: int = 1, together: bool = True, **settings: Any) -> Iterator[list[int]]:
    runs = [engine.start(Request(PROMPT[i:] + PROMPT[:i], WORK | settings)) for i in range(requests)]
    while not runs[0].finished:
        for batch in [runs] if together else [[run] for run in runs]:
            engine.step(batch)
        yield runs[0].trace.frames[-1].token_ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-0.6b")
    parser.add_argument("--first-steps", type=int, help="stop early, for a quick look; 16 is one block")
    arguments = parser.parse_args()

    with random_checkpoint(arguments.shape, arguments.device) as (folder, config):
        engine = playground.load(folder, device=arguments.device)
        int8 = playground.load(folder, device=arguments.device, quantization="int8")
        stock = Qwen3ForCausalLM.from_pretrained(
            folder, config=config, dtype=engine.info.dtype, device_map=arguments.device
        )

        def sides(steps: int | None) -> dict[str, Iterator[list[int]]]:
            every = {
                "Plain loop": plain_loop(stock),
                "No cache": ours(engine),
                "Prefix cache": ours(engine, cache="prefix"),
                "Dual cache": ours(engine, cache="dual"),
                "Dual cache, int8": ours(int8, cache="dual"),
                "in turn": ours(engine, 4, together=False, cache="dual"),
                "at once": ours(engine, 4, cache="dual"),
            }
            return {name: islice(side, steps) for name, side in every.items()}

        interleave(sides(2))  # warms the kernels up
        seconds, tokens = interleave(sides(arguments.first_steps))

    in_turn, at_once = seconds.pop("in turn"), seconds.pop("at once")
    written = sum(token != MASK for token in tokens["Plain loop"])
    print(
        f"{arguments.shape} on {arguments.device} in {engine.info.dtype}, {torch.get_num_threads()} threads\n"
    )
    print("| | Seconds | Tokens a second | Against the plain loop |\n|---|---|---|---|")
    for name, spent in seconds.items():
        print(f"| {name} | {spent:.1f} | {written / spent:.2f} | {seconds['Plain loop'] / spent:.2f} |")
    print(f"\nFour, dual cache: {at_once:.1f} s at once, {in_turn:.1f} s in turn: {in_turn / at_once:.2f}")
    print("Without a cache, the plain loop's tokens:", tokens["No cache"] == tokens["Plain loop"])
    print("In a batch, the same tokens as alone:", tokens["at once"] == tokens["Dual cache"])


if __name__ == "__main__":
    main()
