"""Holds a static step to the eager one, on the model that has just been loaded."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playground.sampling.denoiser import Denoiser, Query

# As shares of the logits' spread. On these tokens, bfloat16's rounding alone moves SmolLM2's by 0.11.
_TOLERANCE = {torch.float32: 0.01, torch.float16: 0.05, torch.bfloat16: 0.3}


class MismatchError(Exception):
    pass


@torch.inference_mode()
def check_agreement(static: Denoiser, eager: Denoiser, vocabulary_size: int, dtype: torch.dtype) -> None:
    for ours, theirs in zip(_trial(static, vocabulary_size), _trial(eager, vocabulary_size), strict=True):
        spread = (theirs - theirs.mean(-1, keepdim=True)).norm(dim=-1)
        # The median, since rounding may send a single token to another expert.
        error = float(((ours - theirs).norm(dim=-1) / spread).median())
        if not error <= _TOLERANCE[dtype]:
            raise MismatchError(f"its logits differ from the eager step's by {error:.1%}")


def _trial(denoiser: Denoiser, vocabulary_size: int) -> Iterator[Tensor]:
    """Bidirectional, block-causal and causal-prefix sequences: whole, then a changed window of each."""
    tokens = np.random.default_rng(0).integers(min(vocabulary_size, 5000), size=(6, 21)).tolist()
    rows, window = list(range(12, 21)), range(12, 21)
    queries = [Query(tokens[n], rows, range(21), {}, size, 12) for n, size in enumerate((None, 9, 1))]
    yield from denoiser.predict(queries)
    changed = zip(queries, tokens[3:], strict=True)
    yield from denoiser.predict(
        [replace(q, tokens=q.tokens[:12] + new[12:], window=window) for q, new in changed]
    )
