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


def query_of(sample):
    tokens, size = sample["input_ids"], sample["block_length"]
    last_block = (len(tokens) - 1) // size * size if size else 0
    if "causal_prefix" in sample:
        size, last_block = 1, sample["causal_prefix"]
    return Query(tokens, sample["positions"], range(len(tokens)), None, size, last_block)


def error_of(engine, folder):
    """Against the authors' float32 logits, as a share of their size."""
    sample = expected(folder)["forward"][0]
    with torch.inference_mode():
        [logits] = engine._denoiser.predict([query_of(sample)])
    return float(
        (logits.cpu() - torch.tensor(sample["logits"])).norm() / torch.tensor(sample["logits"]).norm()
    )


def cases(folder):
    return expected(folder)["cases"]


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
        "threshold": params.get("draft_threshold", params.get("threshold") or "off"),
        "sub_block_length": params.get("sub_block_length"),
        "speculate": "draft_threshold" in params,
        **({"rule": "factor", "rule_options": {"factor": params["factor"]}} if params.get("factor") else {}),
        "cache": params.get("cache"),
        "temperature": 0,
        "early_stop": False,
    }


def trajectory_of(case, mask):
    """The authors record steps that commit nothing; those are not run here."""
    length = case["params"]["gen_length"]
    rows = [[mask] * length, *(row[:length] for row in case["trajectory"])]
    return without_repeats(rows)


def rows_of(trace, mask):
    """As the authors record them: of speculation, only what has been verified."""
    if not trace.settings.speculate:
        return [frame.token_ids for frame in trace.frames]
    return without_repeats(
        [cell.token_id if cell.state == "final" else mask for cell in frame.cells] for frame in trace.frames
    )


def without_repeats(rows):
    return [row for row, _ in groupby(rows)]


def own_usage(trace):
    """Without what depends on the runs before it."""
    return {name: count for name, count in trace.usage.items() if name != "cached_tokens"}
