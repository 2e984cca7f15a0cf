"""Which words of a prompt an answer depends on: how much less likely it is with each of them masked."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random

from torch import Tensor

from playground.engines.masked.likelihood import maskings
from playground.engines.masked.revising.questions import Probe, Reader, Script, in_steps
from playground.engines.text.prompts import EncodedPrompt
from playground.engines.text.words import Part, SplitText
from playground.errors import PlaygroundError
from playground.frames import Record

_MASKINGS = 4  # of the answer. Every word is tried with the same ones, so their luck cancels out


class Influence:
    def __init__(self, reader: Reader, typed: str, prompt: EncodedPrompt, answer: Sequence[int]) -> None:
        self._mask, self._answer = reader.mask, answer
        self._opening, self._closing = prompt.opening, prompt.closing
        self._text = SplitText(prompt.text, reader.vocabulary.split(prompt.text)[: len(prompt.tokens)])
        self._prompt = prompt.tokens
        # A chat template surrounds the prompt, and may trim it.
        earliest = _start_of_a_message(reader) if prompt.messages else 0
        start = prompt.text.find(typed.strip(), earliest)
        if start < 0:
            raise PlaygroundError("This model's chat template rewrites the prompt. Use raw.", "prompt")
        self._shift = start - (len(typed) - len(typed.lstrip()))
        self._words = [word for word in self._text.words if start <= word.start < start + len(typed.strip())]
        self._maskings = list(maskings(range(len(answer)), _MASKINGS, Random(0)))
        self._length = len(prompt.opening) + len(prompt.tokens) + len(answer) + len(prompt.closing)
        if self._length > reader.context:
            sizes = f"{self._length:,} tokens, and the model's context is {reader.context:,}"
            raise PlaygroundError(f"The prompt and the answer have {sizes}. Shorten them.", "prompt")

    @property
    def work(self) -> int:
        return self._length * len(self._maskings) * (1 + len(self._words))

    def script(self, found: Callable[[Record], object]) -> Script[None]:
        parts: dict[Part | None, list[float]] = {}

        def read(word: Part | None, hidden: list[int], weight: float, answer: Tensor) -> None:
            parts.setdefault(word, []).append(weight * float(answer[range(len(hidden)), hidden].sum()))
            if word and len(parts[word]) == len(self._maskings):
                place = {"start": word.start - self._shift, "end": word.end - self._shift}
                found(
                    Record(
                        text=self._text.spelling(word), **place, effect=sum(parts[None]) - sum(parts[word])
                    )
                )

        def questions() -> Iterator[Probe]:
            offset = len(self._opening) + len(self._prompt)
            for word in (None, *self._words):
                prompt = self._masked(self._prompt, word.tokens if word else ())
                for masked, weight in self._maskings:
                    tokens = [*self._opening, *prompt, *self._masked(self._answer, masked), *self._closing]
                    hidden = [self._answer[position] for position in masked]
                    yield Probe(tokens, [offset + p for p in masked], partial(read, word, hidden, weight))

        yield from in_steps(questions() if self._words else ())

    def _masked(self, tokens: Sequence[int], positions: Sequence[int]) -> list[int]:
        hidden = set(positions)
        return [self._mask if position in hidden else token for position, token in enumerate(tokens)]


def _start_of_a_message(reader: Reader) -> int:
    sign = "\N{OBJECT REPLACEMENT CHARACTER}"
    return max(reader.vocabulary.render_chat([{"role": "user", "content": sign}]).find(sign), 0)
