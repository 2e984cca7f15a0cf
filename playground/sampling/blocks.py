"""The block in progress: its steps, and what it keeps in a cache."""

from dataclasses import dataclass, field
from math import ceil

from playground.sampling.traits import SamplerTraits
from playground.settings.text import TextSettings


@dataclass
class Block:
    """Positions count from the canvas's start, so a block that begins in the prompt begins below 0."""

    index: int
    span: range
    quotas: list[int] = field(default_factory=list)
    cached: bool = False
    commits_first_alone: bool = False
    steps_taken: int = 0
    edit_passes: int = 0  # those that began without masks

    @property
    def quota(self) -> int:
        return self.quotas[self.steps_taken] if self.steps_taken < len(self.quotas) else 0


def block_spans(prompt_length: int, settings: TextSettings, traits: SamplerTraits) -> list[range]:
    size, length = settings.block_length, settings.length
    if traits.grid_includes_prompt:
        return [range(start, start + size) for start in range(-(prompt_length % size), length, size)]
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def plan_block(
    index: int, span: range, masks: list[int], settings: TextSettings, traits: SamplerTraits
) -> Block:
    steps = ceil(settings.steps / ceil(settings.length / settings.block_length))
    parallel = settings.threshold != "off" or settings.entropy_bound != "off"
    rule = (parallel and traits.parallel_quota_rule) or traits.quota_rule
    cached = traits.block_causal or (settings.cache != "none" and steps > 1)
    if cached and traits.shifted and masks[0] == span.start:
        # A shifted model predicts the block's first token from outside the cached steps' window,
        # so the one full pass must settle it.
        return Block(index, span, [1, *rule(len(masks) - 1, steps - 1)], cached, commits_first_alone=True)
    return Block(index, span, rule(len(span) if traits.grid_includes_prompt else len(masks), steps), cached)
