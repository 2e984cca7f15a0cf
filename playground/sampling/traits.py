"""The ways in which the families' samplers differ, beyond their settings."""

from dataclasses import dataclass
from typing import Literal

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
    # With that, only the block in progress is bidirectional, and the text before it is causal token by token.
    # Such a model can verify its own drafts.
    causal_prefix: bool = False
    # A block's first token is predicted from the text before it, in a pass of its own.
    opener: Literal["greedy", "drawn"] | None = None
    # Blocks count from the prompt's first token. The last one may overhang the canvas, and is filled unseen.
    grid_includes_prompt: bool = False
    # Its noise is random tokens, each pass hears of the last, and the last block is computed whole.
    renoises: bool = False
    # It was trained to revise the tokens of the block in progress.
    can_edit: bool = False
    # Confidence is read after temperature and filters, not from the model's own distribution.
    scores_filtered: bool = False
    # With that, the filters act at temperature 0 too.
    filters_when_greedy: bool = True
    # A confidence that equals the threshold does not pass, so a threshold of 1 adds nothing.
    strict_threshold: bool = False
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
