"""The tiny checkpoints, and the trajectories that the authors' own samplers gave on them."""

import json
from functools import cache
from itertools import groupby
from math import ceil
from pathlib import Path

import torch

import playground
from playground.sampling.denoiser import Query

ORACLE = Path(__file__).parents[1] / "data" / "oracle"
FOLDERS = sorted(path.name for path in ORACLE.iterdir() if path.is_dir())
ORDERS = {"maskgit_plus": "confidence", "topk_margin": "margin", "entropy": "entropy"}


@cache
def expected(folder):
    return json.loads((ORACLE / folder / "expected.json").read_text(encoding="utf-8"))


@cache
def tiny(folder):
    return playground.load(ORACLE / folder, device="cpu")


def error_of(engine, folder):
    """Against the authors' float32 logits, as a share of their size."""
    sample = expected(folder)["forward"][0]
    tokens, size = sample["input_ids"], sample["block_length"]
    query = Query(
        tokens, sample["positions"], range(len(tokens)), None, size, len(tokens) // (size or 1) * (size or 0)
    )
    with torch.inference_mode():
        [logits] = engine._denoiser.predict([query])
    return float(
        (logits.cpu() - torch.tensor(sample["logits"])).norm() / torch.tensor(sample["logits"]).norm()
    )


def cases(folder):
    """All but those of Fast-dLLM's factor rule, which is not offered."""
    return [case for case in expected(folder)["cases"] if case["params"].get("factor") is None]


def settings_of(case):
    params = case["params"]
    length = params["gen_length"]
    block_length = params.get("block_length", length)
    steps = params.get("steps", length)
    if "steps_per_block" in params:
        steps = min(params["steps_per_block"], length) * ceil(length / block_length)
    return {
        "length": length,
        "steps": steps,
        "block_length": block_length,
        "edit_threshold": params.get("editing_threshold"),
        "edit_steps": params.get("max_post_steps"),
        "order": ORDERS[params.get("alg", "maskgit_plus")],
        "top_p": params.get("top_p") or 1,
        "top_k": params.get("top_k") or 0,
        "cfg_scale": params.get("cfg_scale"),
        "threshold": params.get("threshold") or "off",
        "cache": params.get("cache"),
        "temperature": 0,
        "early_stop": False,
    }


def trajectory_of(case, mask):
    """The authors record steps that commit nothing; those are not run here."""
    length = case["params"]["gen_length"]
    rows = [[mask] * length, *(row[:length] for row in case["trajectory"])]
    return without_repeats(rows)


def without_repeats(rows):
    return [row for row, _ in groupby(rows)]
