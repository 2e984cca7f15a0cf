"""Holes that follow a typed space. Their first token must begin a word, or it would join the word before."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor


class WordStarts(NamedTuple):
    positions: Collection[int]
    joining: Callable[[torch.device], Tensor]  # the tokens that may not stand there

    def mended(self, proposals: Tensor, second_choices: Tensor) -> Tensor:
        """Replaces only the proposals that would join the word before, so other runs keep their tokens."""
        joins = (proposals[0, :, None] == self.joining(proposals.device)).any(-1)
        return torch.where(joins, second_choices, proposals)
