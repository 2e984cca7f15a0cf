"""The ways in which the families' samplers differ, beyond their settings."""

from dataclasses import dataclass

from playground.sampling.quotas import QuotaRule, even_split


@dataclass(frozen=True)
class SamplerTraits:
    quota_rule: QuotaRule = even_split
    # The rule once a threshold or an entropy bound adds commits of its own, where that is another.
    parallel_quota_rule: QuotaRule | None = None
    # Position i is predicted by the model's output at i - 1.
    shifted: bool = False
    # A position sees its own block and earlier ones, so finished blocks are cached exactly.
    block_causal: bool = False
    # Blocks count from the prompt's first token. The last one may overhang the canvas, and is filled unseen.
    grid_includes_prompt: bool = False
    # It was trained to revise the tokens of the block in progress.
    can_edit: bool = False
    # Confidence is read after temperature and filters, not from the model's own distribution.
    scores_filtered: bool = False
    # Top-p sees the whole distribution, not what top-k left of it.
    top_p_first: bool = False
    # The frequency penalty counts this many last tokens, prompt included, and at most this many uses.
    # Without it, it counts every generated token.
    penalty_memory: tuple[int, int] | None = None


@dataclass(frozen=True)
class SpecialIds:
    mask: int
    stops: tuple[int, ...]
    barred: tuple[int, ...]  # never proposed; the mask is one of them
