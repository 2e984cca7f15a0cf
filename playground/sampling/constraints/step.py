"""One denoising step under a constraint: where it looks, what it may propose, and what it then writes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from playground.errors import PlaygroundError
from playground.sampling.blocks import Block
from playground.sampling.canvas import Canvas
from playground.sampling.constraints.guide import Guide
from playground.sampling.processors import LogitProcessor
from playground.sampling.propose import Proposals
from playground.sampling.step import Decision
from playground.sampling.upload import Upload

# A token far from the written text is chosen without knowing which field it will be in, and is often junk.
_WINDOW = 4
_CAN_WAIT = ("threshold", "entropy_bound", "edit")  # extra commits, which a later step can make instead

# From a row's number and the logits for it alone, to its proposal.
ProposeRow = Callable[[int, Tensor], Tensor]


class GuidedStep:
    """The model sees the forced text in the step that writes it, so that text costs no pass of its own."""

    def __init__(self, guide: Guide, canvas: Canvas, block: Block, writable: Sequence[int]) -> None:
        self._guide, self._length = guide, canvas.length
        self._tokens = canvas.written()
        self._holes = {p for p in writable if canvas.noise[p] and p < canvas.length}
        self.forced = self._force()
        masks = [p for p in writable if canvas.noise[p] and p not in self.forced]
        if not block.is_at_limit:
            masks = [p for n, p in enumerate(masks) if n < block.quota or p < masks[0] + _WINDOW]
        drafts = [p for p in writable if not canvas.noise[p]]
        # The model must be asked about some position, even if all of them are forced.
        alone = block.writes_first_token or not (masks or drafts)
        self.positions = list(writable[:1]) if alone else sorted(masks + drafts)
        self._on_canvas = [p for p in self.positions if p < canvas.length]

    def restriction(self, upload: Upload, propose_row: ProposeRow) -> LogitProcessor:
        """Bars the tokens that do not fit. It also keeps the logits, in case `reconcile` needs them."""
        rows = [allowed for _, allowed in self._guide.options(self._tokens, self._on_canvas)]
        # Only a trace that has been tampered with leaves a row empty, and `reconcile` refuses that.
        sent = upload.floats(np.array([row if row.any() else ~row for row in rows]))
        self._propose_row = propose_row

        def restrict(logits: Tensor) -> None:
            self._logits = logits
            self._guide.automaton.restrict(logits[: len(rows)], sent(logits.device))

        return restrict

    def reconcile(self, decision: Decision, proposals: Proposals) -> None:
        """Each proposal fits on its own. This changes both arguments so that the chosen ones fit together."""
        automaton, tokens, chosen = self._guide.automaton, self._tokens, decision.chosen
        rows = {position: row for row, position in enumerate(self.positions)}
        for position in decision.remasked:
            if position < self._length:
                tokens[position] = None
        for position in self.forced:
            chosen.pop(position, None)
        for position, allowed in self._guide.options(tokens, [p for p in chosen if p < self._length]):
            row = rows[position]
            if not automaton.admits(allowed, int(proposals.token[row])):
                if chosen[position] in _CAN_WAIT:
                    del chosen[position]
                    continue
                logits = self._logits[row : row + 1]
                automaton.restrict(logits, torch.from_numpy(allowed[None]).to(logits.device))
                token, confidence = self._propose_row(row, logits)[:2, 0].tolist()
                if np.isnan(confidence) or not automaton.admits(allowed, int(token)):
                    raise PlaygroundError(f"No token fits {automaton.setting} here.", automaton.setting)
                proposals.token[row], proposals.confidence[row] = token, confidence
            tokens[position] = int(proposals.token[row])
        self._holes -= chosen.keys()
        self.forced = self.forced | self._force()

    def _force(self) -> dict[int, int]:
        forced = self._guide.forced(self._tokens, self._holes)
        for position, token in forced.items():
            self._tokens[position] = token
        self._holes -= forced.keys()
        return forced
