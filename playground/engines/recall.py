"""Hides words of well-known sentences from a model, and counts the tokens that come back.

Trained weights that are wired wrongly still load and write something. This tells the two apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from playground.engines.text.engine import TextEngine

# The hidden word is between the bars. Its clue is in the text before it, or else only in the text after it.
_SENTENCES = {
    "before": (
        "The capital of France is |Paris|.",
        "Once upon a |time|, there was a king.",
        "Ladies and |gentlemen|, please take your seats.",
        "The days are Monday, Tuesday, Wednesday, |Thursday| and Friday.",
        "She counted one, two, three, |four|, five.",
        "He was the president of the United |States| of America.",
        "The Statue of Liberty stands in New |York| Harbor.",
        "Thank you very |much| for your help.",
        "Plants take in carbon |dioxide| from the air.",
        "Romeo and Juliet is a play by William |Shakespeare|.",
    ),
    "after": (
        "We know that |Paris| is the capital of France.",
        "They flew to |Los| Angeles, California.",
        "She lives in |Hong| Kong.",
        "It was |Albert| Einstein who said so.",
        "He moved to |San| Francisco last year.",
        "We know that |Tokyo| is the capital of Japan.",
        "It was |Abraham| Lincoln who gave the speech.",
        "They drove to |Las| Vegas for the weekend.",
        "It was |World| War II that changed everything.",
        "He works in |Saudi| Arabia.",
    ),
}
_REQUEST = "Write one short sentence."  # for a chat model, whose answer the sentence then is
_GREEDY = {"temperature": 0.0, "seed": 0}


@dataclass(frozen=True)
class Recall:
    side: str  # of the hidden word, on which the clue lies
    recovered: int
    hidden: int
    misses: tuple[tuple[str, str], ...]  # each word with what came in its place

    @property
    def passed(self) -> bool:
        return 2 * self.recovered >= self.hidden


def recall(engine: TextEngine[Any]) -> Iterator[Recall]:
    """Only a model that sees past its block is asked for words whose clue comes after them."""
    for side in ("before", "after") if "lookahead" in engine.controls else ("before",):
        recovered, hidden, misses = 0, 0, []
        for before, word, after in (sentence.split("|") for sentence in _SENTENCES[side]):
            wanted = engine.continuation_ids(before.rstrip(), f" {word}", raw=True)
            written = _fill(engine, before, len(wanted), after)
            recovered += sum(map(int.__eq__, wanted, written))
            hidden += len(wanted)
            if written != wanted:
                misses.append((word, "".join(map(engine.vocabulary.spell, written)).strip()))
        yield Recall(side, recovered, hidden, tuple(misses))


def _fill(engine: TextEngine[Any], before: str, count: int, after: str) -> list[int]:
    request = _REQUEST if engine.info.chats else ""
    settings: dict[str, Any] = _GREEDY | ({"thinking": False} if "thinking" in engine.controls else {})
    if "canvas" in engine.controls:
        trace = engine.generate(request, canvas=f"{before}[MASK*{count}]{after}", **settings)
    else:
        begun: list[dict[str, Any]] = [
            {"role": "user", "content": request},
            {"role": "assistant", "content": before, "prefix": True},
        ]
        trace = engine.generate(begun if request else before, length=count, **settings)
    return [cell.token_id for cell in trace.frames[-1].cells if cell.state == "final"]
