"""What a 12-field schema costs with 151,000 tokens, on almost no model: python -m benchmarks.constraints"""

import json
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean
from time import perf_counter
from typing import Literal

import torch
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field

import playground
from benchmarks.workload import PROMPT, random_checkpoint

TOKENS = 151_000


class Address(BaseModel):
    street: str
    city: str
    postcode: str = Field(pattern=r"^\d{5}$")


class Customer(BaseModel):
    name: str
    age: int = Field(ge=0, le=120)
    email: str | None
    active: bool
    plan: Literal["free", "team", "enterprise"]
    balance: float
    orders: int
    score: float = Field(ge=0, le=1)
    tags: list[str]
    address: Address
    language: Literal["en", "de", "fr"]
    notes: str


def write_large_vocabulary(folder: Path) -> None:
    """ModernBERT's 50,000 tokens, and random pairs of them, which are more varied than real tokens."""
    trained = Path(hf_hub_download("answerdotai/ModernBERT-base", "tokenizer.json"))
    tokenizer, random = json.loads(trained.read_bytes()), Random(0)
    vocabulary = tokenizer["model"]["vocab"]
    pieces = list(vocabulary)
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    while len(vocabulary) < TOKENS:
        vocabulary.setdefault("".join(random.sample(pieces, 2)), len(vocabulary))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"mask_token": "[MASK]", "eos_token": "[SEP]"}))


def main() -> None:
    torch.set_num_threads(1)
    with random_checkpoint("thin") as (folder, _):
        write_large_vocabulary(folder)
        engine = playground.load(folder, device="cpu", dtype="float32")

    reordered = Customer.model_json_schema()
    reordered["properties"] = dict(reversed(reordered["properties"].items()))
    for label, constraint in {
        "12 fields as the first constraint, which also reads the vocabulary": {"json_schema": Customer},
        "The same fields in another order": {"json_schema": reordered},
        "Any JSON object": {"json_schema": {"type": "object"}},
    }.items():
        began = perf_counter()
        engine.stream(PROMPT, **constraint)
        print(f"{label}: {perf_counter() - began:.2f} s")

    def step_ms(**settings: object) -> float:
        frames = engine.generate(PROMPT, length=128, seed=0, early_stop=False, **settings).frames
        return 1000 * fmean(after.elapsed - before.elapsed for before, after in pairwise(frames))

    # In blocks of 4, both runs ask the model for as many positions, so the difference is the constraint's.
    for block_length, steps in ((32, 64), (4, 64), (32, 8)):
        work = {"block_length": block_length, "steps": steps}
        free, held = (min(step_ms(**work, json_schema=one) for _ in range(2)) for one in (None, Customer))
        print(f"A step with {work}: {free:.1f} ms free, {held:.1f} ms constrained, {held - free:+.1f} ms")


if __name__ == "__main__":
    main()
