"""Puts questions to the model a few at a time, so that a long study is ordinary steps of a run."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from playground.engines.text.vocabulary import Vocabulary
from playground.errors import not_a_number
from playground.sampling.denoiser import Denoiser, Query
from playground.sampling.upload import Upload

TOKENS_A_STEP = 512


class Probe(NamedTuple):
    """What stands under the masks at these positions?"""

    tokens: list[int]
    positions: list[int]
    read: Callable[[Tensor], object]  # takes the answer: log-probabilities, with a row for each position


Result = TypeVar("Result")
# It yields one step's questions, and goes on once they have been read.
Script = Generator[list[Probe], None, Result]


@dataclass(frozen=True)
class Reader:
    """All that a study needs to know of its model."""

    vocabulary: Vocabulary
    mask: int
    context: int
    opening: tuple[int, ...]
    shifted: bool

    @property
    def room(self) -> int:
        """For the tokens of a text that stands alone."""
        return self.context - len(self.opening) - len(self.vocabulary.closing)

    def about(
        self, tokens: Sequence[int], positions: Iterable[int], read: Callable[[Tensor], object]
    ) -> Probe:
        """A question on a text that stands alone."""
        whole = [*self.opening, *tokens, *self.vocabulary.closing]
        return Probe(whole, [len(self.opening) + position for position in positions], read)

    def spell(self, tokens: Iterable[int]) -> str:
        """Empty if their bytes are not whole characters."""
        text = b"".join(map(self.vocabulary.token_bytes, tokens)).decode(errors="replace")
        return "" if "\N{REPLACEMENT CHARACTER}" in text else text


def in_steps(questions: Iterable[Probe]) -> Script[None]:
    step: list[Probe] = []
    for question in questions:
        if step and sum(len(one.tokens) for one in [*step, question]) > TOKENS_A_STEP:
            yield step
            step = []
        step.append(question)
    if step:
        yield step


class Study(Generic[Result]):
    """Follows a script. A step counts only once it is noted, so it can be tried again."""

    result: Result

    def __init__(self, script: Script[Result], shifted: bool) -> None:
        self._script, self._shifted = script, shifted
        self.questions: list[Probe] = []
        self._go_on()

    @torch.inference_mode()
    def score_next(self, denoiser: Denoiser) -> list[Any]:
        upload = Upload()
        queries = [
            Query(tokens, [p - self._shifted for p in positions], range(len(tokens)), upload=upload)
            for tokens, positions, _ in self.questions
        ]
        answers = [logits.log_softmax(-1) for logits in denoiser.predict(queries)] if queries else []
        if any(answer[:, 0].isnan().any() for answer in answers):
            raise not_a_number()
        return answers

    @torch.inference_mode()
    def note(self, answers: list[Any]) -> None:
        for question, answer in zip(self.questions, answers, strict=True):
            question.read(answer)
        if self.questions:
            self._go_on()

    def _go_on(self) -> None:
        try:
            self.questions = next(self._script)
        except StopIteration as end:
            self.questions, self.result = [], end.value
