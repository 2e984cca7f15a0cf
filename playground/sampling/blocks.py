"""The blocks of a canvas: where the next one lies, and how its steps are planned."""

from collections import deque
from dataclasses import dataclass, field
from math import ceil
from typing import Literal

from playground.sampling.canvas import Canvas
from playground.sampling.step import HISTORY_STEPS, Step
from playground.sampling.traits import SamplerTraits
from playground.settings.caps import RULE_STEPS_FACTOR
from playground.settings.text import TextSettings

# open: the text before the block predicts its first token. denoise: its masks are filled.
# verify: its drafts are held against what the model would write from left to right.
Stage = Literal["open", "denoise", "verify"]


@dataclass
class Block:
    """Positions count from the canvas's start, so a block that begins in the prompt begins below 0."""

    index: int
    span: range
    quotas: list[int]
    step_limit: int  # for a named rule, which need not keep to the quotas
    cached: bool
    stage: Stage = "denoise"
    commits_first_alone: bool = False
    steps_taken: int = 0
    edit_passes: int = 0  # those that began without masks
    history: deque[Step] = field(default_factory=lambda: deque(maxlen=HISTORY_STEPS))

    @property
    def writes_first_token(self) -> bool:
        """Whether the next step writes the block's first token, which is final at once, and no other."""
        return self.commits_first_alone and self.steps_taken == 0

    @property
    def is_at_limit(self) -> bool:
        return self.steps_taken >= self.step_limit - 1

    @property
    def quota(self) -> int:
        return self.quotas[min(self.steps_taken, len(self.quotas) - 1)] if self.quotas else 0


def block_spans(prompt_length: int, settings: TextSettings, traits: SamplerTraits) -> list[range]:
    size, length = settings.block_length, settings.length
    if traits.grid_includes_prompt:
        return [range(start, start + size) for start in range(-(prompt_length % size), length, size)]
    if traits.renoises:
        return [range(start, start + size) for start in range(0, length, size)]
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


class Grid:
    """Blocks go left to right. With speculation, each starts at the last token that has been verified."""

    def __init__(self, offset: int, settings: TextSettings, traits: SamplerTraits) -> None:
        self._offset, self._settings, self._traits = offset, settings, traits
        self._spans = block_spans(offset, settings, traits)
        on_grid = self._spans[-1].stop - settings.length
        self.overhang = settings.block_length - 1 if settings.speculate else on_grid

    def next_block(self, canvas: Canvas, index: int) -> Block | None:
        """The first block that has masks, counting from `index`."""
        if self._settings.speculate:
            if canvas.is_filled(range(canvas.length)):
                return None
            start = max(canvas.noise.index(True) - 1, 0)
            return self._plan(index, range(start, start + self._settings.block_length), canvas)
        unfilled = (i for i in range(index, len(self._spans)) if not canvas.is_filled(self._spans[i]))
        return next((self._plan(i, self._spans[i], canvas) for i in unfilled), None)

    def open_masks(self, canvas: Canvas, block: Block) -> list[int]:
        """The masks that a step may fill: all, or those of the leftmost parts that hold its quota."""
        masks, part, start = canvas.masks_in(block.span), self._settings.sub_block_length, block.span.start
        if part == "off" or block.is_at_limit or len(masks) <= block.quota:
            return masks
        stop = start + ((masks[block.quota - 1] - start) // part + 1) * part
        return [position for position in masks if position < stop]

    def _plan(self, index: int, span: range, canvas: Canvas) -> Block:
        settings, traits, masks = self._settings, self._traits, canvas.masks_in(span)
        steps = ceil(settings.steps / ceil(settings.length / settings.block_length))
        parallel = settings.threshold != "off" or settings.entropy_bound != "off"
        split = (parallel and traits.parallel_quota_rule) or traits.quota_rule
        count = len(span) if traits.grid_includes_prompt else len(masks)
        cached = traits.block_causal or (settings.cache != "none" and steps > 1)
        block = Block(index, span, [], RULE_STEPS_FACTOR * steps, cached)
        if not masks:  # a speculating block of one token has nothing to draft
            block.stage = "verify"
        elif masks[0] == span.start and traits.opener:
            affordable = steps > 1 or len(masks) == 1 or settings.speculate
            if affordable and self._offset + span.start > 0:
                block.stage, block.commits_first_alone = "open", True
        elif masks[0] == span.start:
            # A shifted model predicts the block's first token from outside the cached steps' window,
            # so the one full pass must settle it.
            block.commits_first_alone = cached and traits.shifted
        alone = int(block.commits_first_alone)
        block.quotas = [1] * alone + split(count - alone, max(steps - alone, 1))
        return block
