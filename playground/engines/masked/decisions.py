"""Answers questions with fixed options. Each has one mask, whose logits give its options' probabilities."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, product
from math import isnan
from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

import torch

from playground.engines.base import Question
from playground.engines.masked.run import MakeSampler, MaskedRun
from playground.engines.text.messages import Message, checked_text
from playground.engines.text.run import Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError, not_a_number
from playground.frames import Cell, Delta, Frame
from playground.sampling.denoiser import Denoiser
from playground.sampling.upload import Upload
from playground.settings.text import MAX_LENGTH

_INSTRUCTION = "Answer each question about the text above with one of its options."
_CANVASES_IN_A_PASS = 16


class Blank(NamedTuple):
    """One question as it stands on a canvas."""

    cells: list[Cell]
    options: list[list[int]]  # for each, the tokens that pick it


class _Sheet(NamedTuple):
    setup: Setup
    blanks: Sequence[Blank]


class DecisionRun(MaskedRun):
    """Its last frame lists each question's probabilities as the alternatives at that question's index."""

    def __init__(
        self, sheets: Sequence[Sequence[Blank]], set_up: Callable[[int], Setup], make_sampler: MakeSampler
    ) -> None:
        """Each sheet is one canvas. `set_up` gives the setup for a canvas of some length."""
        self._sheets: deque[_Sheet] = deque()
        for blanks in sheets:
            cells = [cell for blank in blanks for cell in blank.cells]
            self._sheets.append(_Sheet(replace(set_up(len(cells)), cells=cells), blanks))
        longest = max((sheet.setup.cells for sheet in self._sheets), key=len)
        super().__init__(replace(set_up(len(longest)), cells=longest), make_sampler)  # checks that it fits
        self.trace.prompt_tokens += sum(len(blank.cells) for blanks in sheets for blank in blanks)
        self._found: list[list[float]] = []

    @torch.inference_mode()
    def weigh_next(self, denoiser: Denoiser) -> list[list[float]]:
        """One pass. It changes nothing, so that it can be tried again after a lack of memory."""
        sheets, upload = list(islice(self._sheets, _CANVASES_IN_A_PASS)), Upload()
        samplers = [self._make_sampler(sheet.setup) for sheet in sheets]
        try:
            predictions = denoiser.predict(
                [query for sampler in samplers for query in sampler.queries(upload)]
            )
            return [
                torch.stack([row[tokens].logsumexp(0) for tokens in blank.options])
                .double()
                .softmax(0)
                .tolist()
                for sheet, logits in zip(sheets, predictions, strict=True)
                # Any further rows are those of a block that overhangs the canvas.
                for blank, row in zip(sheet.blanks, logits[: len(sheet.blanks)].cpu(), strict=True)
            ]
        finally:
            for sampler in samplers:
                sampler.release()

    def record_weights(self, weights: list[list[float]]) -> Frame | PlaygroundError:
        if any(map(isnan, chain(*weights))):
            return not_a_number()
        self._found += weights
        self._sheets = deque(islice(self._sheets, _CANVASES_IN_A_PASS, None))
        step = len(self.trace.frames)
        delta = Delta(step, elapsed=self.elapsed(), forward_passes=step)
        if not self._sheets:
            listed = (tuple((str(option), p) for option, p in enumerate(own)) for own in self._found)
            delta = replace(delta, alternatives=tuple(enumerate(listed)), finish_reason="stop")
        return self.trace.append(delta)


def with_instruction(messages: Sequence[Message]) -> list[Message]:
    """For a chat model. Some templates refuse two turns of the user in a row."""
    *earlier, last = messages
    if last["role"] != "user":
        return [*messages, {"role": "user", "content": _INSTRUCTION}]
    parts = (
        [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
    )
    return [*earlier, last | {"content": [*parts, {"type": "text", "text": f"\n{_INSTRUCTION}"}]}]


def blanks_of(
    questions: Sequence[Question], vocabulary: Vocabulary, noise: Cell, opening: str
) -> list[Blank]:
    """`opening` goes before the first."""
    space = " " if len(vocabulary.encode(" A")) == 1 else ""  # a word's token may bring its own
    blanks: list[Blank] = []
    size = 0
    for question in questions:
        listing, options = _labelled(question, vocabulary, space)
        text = f"Question: {question.text}\nOptions:{listing}\nAnswer: ".removesuffix(space)
        text = text if blanks else opening + text
        before = vocabulary.encode_near(checked_text(text, "questions"), MAX_LENGTH)
        if before is None or (size := size + len(before) + 4) > MAX_LENGTH:
            raise PlaygroundError(
                f"The questions have more than {MAX_LENGTH:,} tokens. Ask fewer.", "questions"
            )
        given, after = (
            [Cell(token, "given") for token in part] for part in (before, vocabulary.encode("\n\n"))
        )
        blanks.append(Blank([*given, noise, *after], options))
    return blanks


def _labelled(question: Question, vocabulary: Vocabulary, space: str) -> tuple[str, list[list[int]]]:
    """The options as listed, and their tokens. Unless each is a word of one token, they get letters."""

    def token_of(word: str) -> int | None:
        tokens = vocabulary.encode(space + word) if len(word) < 40 else []
        is_whole = len(tokens) == 1 and vocabulary.spell(tokens[0]).strip().lower() == word.lower()
        return tokens[0] if is_whole and word else None

    described = [f"{name} ({meaning})" if meaning else name for name, meaning in question.options]
    words = [
        {token_of(form) for form in (name, name.lower(), name.capitalize())} for name, _ in question.options
    ]
    tokens = [sorted(token for token in own if token is not None) for own in words]
    if all(tokens) and len(set(chain(*tokens))) == sum(map(len, tokens)):
        return " " + ", ".join(described), tokens
    letters: dict[int, str] = {}
    for label in _labels():
        if (token := token_of(label)) is not None:
            letters.setdefault(token, label)
        if len(letters) == len(described):
            listing = "".join(
                f"\n{own}. {text}" for own, text in zip(letters.values(), described, strict=True)
            )
            return listing, [[token] for token in letters]
    message = f"This model can tell up to {len(letters)} options apart; a question has {len(described)}."
    raise PlaygroundError(message, "questions")


def _labels() -> Iterator[str]:
    return chain(ascii_uppercase, map("".join, product(ascii_uppercase, repeat=2)), digits, ascii_lowercase)
