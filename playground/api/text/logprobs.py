"""The probability that each token had in the step that committed it, in OpenAI's two shapes."""

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple

from playground.api.text.canvas import StreamedCanvas
from playground.frames import Alternatives, Frame

_IMPOSSIBLE = -9999.0  # as OpenAI writes it


class Token(NamedTuple):
    text: str
    logprob: float
    offset: int  # in the generated text
    alternatives: list[tuple[str, float]]


class Tokens:
    """A token waits for its text, which is held back while it could be the start of a stop string."""

    def __init__(self) -> None:
        self._canvas = StreamedCanvas()
        self._listed: dict[int, Alternatives] = {}
        self._position = self._offset = self._released = 0

    def read(self, frame: Frame) -> list[Token]:
        self._canvas.apply(frame)
        self._listed |= dict(frame.delta.alternatives)
        self._released += len(frame.delta.text) + len(frame.delta.reasoning)
        tokens = []
        for cell in self._canvas.settled_cells(self._position):
            if self._offset + len(cell.piece) > self._released and not frame.delta.finish_reason:
                break
            if cell.state == "final" and cell.rule != "unused" and not cell.marker:
                listed = [(text, _logprob(p)) for text, p in self._listed.get(self._position, ())]
                tokens.append(Token(cell.piece, _logprob(cell.confidence), self._offset, listed))
            self._position, self._offset = self._position + 1, self._offset + len(cell.piece)
        return tokens


def for_chat(tokens: Sequence[Token]) -> dict[str, Any]:
    def entry(text: str, logprob: float) -> dict[str, Any]:
        return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

    content = [
        entry(token.text, token.logprob) | {"top_logprobs": [entry(*other) for other in token.alternatives]}
        for token in tokens
    ]
    return {"content": content, "refusal": None}


def for_completion(tokens: Sequence[Token], prompt_characters: int) -> dict[str, Any]:
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "text_offset": [prompt_characters + token.offset for token in tokens],
        "top_logprobs": [dict(token.alternatives) for token in tokens],
    }


def _logprob(probability: float | None) -> float:
    if probability is None:  # a constraint left no choice
        return 0.0
    return min(log(probability), 0.0) if probability > 0 else _IMPOSSIBLE
