"""A review, alternatives or a test of influence, as a run. Its frames have findings, not cells."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

from playground.engines.base import AlternativesRequest, InfluenceRequest, Run, StudyRequest
from playground.engines.masked.revising.alternatives import PhraseSearch
from playground.engines.masked.revising.influence import Influence
from playground.engines.masked.revising.questions import TOKENS_A_STEP, Reader, Script, Study
from playground.engines.masked.revising.review import PASSES_OVER_A_TEXT, Found, review
from playground.engines.text.messages import checked_text
from playground.engines.text.prompts import EncodedPrompt
from playground.engines.text.words import SplitText
from playground.errors import PlaygroundError
from playground.frames import Delta, Frame, Record
from playground.settings.description import whole_number
from playground.settings.text import TextSettings
from playground.traces.trace import Trace

MOST_CHARACTERS, MOST_ALTERNATIVES = 200_000, 20

Encode = Callable[[str, str], tuple[EncodedPrompt, list[int]]]  # a prompt, and the answer after it


class StudyRun(Run):
    def __init__(self, model: str, request: StudyRequest, reader: Reader, encode: Encode) -> None:
        script, tokens = _plan(request, reader, encode)
        steps = ceil(tokens / TOKENS_A_STEP)
        if (allowed := request.caps.top("steps", steps)) < steps:
            cause = f"This takes about {steps:,} steps, and this server allows {allowed:,}"
            raise PlaygroundError(f"{cause}. Give it less text.", "text")
        settings = TextSettings().model_dump() | {"length": TOKENS_A_STEP, "steps": steps}
        super().__init__(Trace(model, request.prompt, settings, 0, [Delta(0)]))
        self._found: list[Record] = []
        self.trials: Study[None] | None = Study(script(self._found.append), reader.shifted)

    def record_trials(self, scores: list[Any], filler: int) -> Frame:
        assert self.trials
        self.trials.note(scores)
        findings, self._found[:] = tuple(self._found), []
        delta = Delta(
            len(self.trace.frames),
            elapsed=self.elapsed(),
            forward_passes=self.trace.usage.forward_passes + bool(scores),
            findings=findings,
            finish_reason=None if self.trials.questions else "stop",
        )
        return self.trace.append(delta)

    def release(self) -> None:
        self.trials = None


def _plan(
    request: StudyRequest, reader: Reader, encode: Encode
) -> tuple[Callable[[Found], Script[None]], int]:
    """The study, and about how many tokens it will compute."""
    if isinstance(request, InfluenceRequest):
        prompt, answer = _text(request.prompt, "prompt"), _text(request.answer, "answer")
        if not (prompt.strip() and answer.strip()):
            raise PlaygroundError(
                "Influence needs a prompt and an answer.", "answer" if prompt.strip() else "prompt"
            )
        influence = Influence(reader, prompt, *encode(prompt, answer))
        return influence.script, influence.work
    text = _text(request.prompt, "text")
    if isinstance(request, AlternativesRequest):
        start = whole_number(request.start, "start", 0, max(len(text) - 1, 0))
        end = whole_number(request.end, "end", start + 1, max(len(text), 1))
        search = PhraseSearch(
            reader, text, start, end, whole_number(request.count, "n", 1, MOST_ALTERNATIVES)
        )
        return search.script, search.work
    split = SplitText(text, reader.vocabulary.split(text))
    return partial(review, reader, split), len(split.ids) * PASSES_OVER_A_TEXT


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise PlaygroundError(f"{name} must be text; got {value!r:.80}.", name)
    if len(value) > MOST_CHARACTERS:
        message = f"{name} may have up to {MOST_CHARACTERS:,} characters; got {len(value):,}."
        raise PlaygroundError(message, name)
    return checked_text(value, name)
