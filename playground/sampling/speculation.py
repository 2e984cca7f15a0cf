"""Self-speculation: a block's drafts stay as far as the model would write them from left to right."""

from collections.abc import Collection, Mapping

from playground.sampling.canvas import Canvas
from playground.sampling.step import Decision


def positions_to_verify(canvas: Canvas, span: range) -> list[int]:
    """Each token of the block predicts the next, so the last one predicts a position after the block."""
    return [p for p in range(span.start + 1, min(span.stop + 1, canvas.length)) if not canvas.final[p]]


def verify(canvas: Canvas, span: range, predicted: Mapping[int, int], stops: Collection[int]) -> Decision:
    """The first draft that differs is corrected. Those after it, or after a stop token, are masked again."""
    decision = Decision()
    for position, token in predicted.items():
        agrees = token == canvas.tokens[position]
        decision.chosen[position] = (
            "verified" if agrees else "next_token" if canvas.noise[position] else "corrected"
        )
        if not agrees or token in stops:
            decision.remasked.extend(later for later in canvas.drafts_in(span) if later > position)
            break
    return decision
