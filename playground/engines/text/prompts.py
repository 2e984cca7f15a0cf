"""From a prompt and a canvas, in any accepted form, to the sequence that the model sees."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

from playground.engines.text.messages import (
    Message,
    checked_messages,
    checked_text,
    says_something,
    with_tools_as_text,
)
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.settings.holes import HOLE
from playground.settings.text import MAX_LENGTH

_LENGTHS = re.compile(r"([0-9]{1,6})(?:\s*\.\.\s*([0-9]{1,6}))?")
MAX_RANGED_HOLES = 16


class Hole(NamedTuple):
    """A run of masks on a canvas. It has `most` cells."""

    start: int
    least: int
    most: int


@dataclass(frozen=True)
class ParsedCanvas:
    tokens: Sequence[tuple[int, str] | None] = ()  # each given one with its text, and None for each mask
    holes: Sequence[Hole] = ()
    # Given text that no given token holds, by the position that it stands before: the space that a hole's
    # first token is to bring, and whatever the tokenizer drops.
    loose_text: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedPrompt:
    as_given: Any  # plain data, for the trace
    tokens: list[int]
    text: str = ""
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    are_ids: bool = False
    # The answer's first space is already in the prompt, or is only the tokenizer's habit.
    drops_leading_space: bool = False
    messages: Sequence[Message] = ()  # those that went through the chat template
    opens_a_turn: bool = False  # so the template decides whether the model thinks
    model_inputs: Mapping[str, Any] = field(default_factory=dict)  # its pictures, as tensors


def encode_prompt(
    prompt: Any,
    vocabulary: Vocabulary,
    vocabulary_size: int,
    context: int,
    raw: bool = False,
    thinking: bool | None = None,
    takes_pictures: bool = False,
) -> EncodedPrompt:
    if prompt is None or isinstance(prompt, str):
        text = checked_text(prompt or "", "prompt")
        if raw or not text.strip():
            return _continuation(text, text if raw else "", vocabulary, context)
        return _conversation(text, [{"role": "user", "content": text}], vocabulary, context, thinking)
    if not isinstance(prompt, list | tuple):
        message = f"The prompt must be text, a list of messages or a list of token ids; got {prompt!r:.80}."
        raise PlaygroundError(message, "prompt")
    if prompt and isinstance(prompt[0], Mapping):
        messages = checked_messages(prompt, takes_pictures)
        if not any(map(says_something, messages)):
            return _continuation(messages, "", vocabulary, context)
        return _conversation(messages, messages, vocabulary, context, thinking)
    if len(prompt) > context:
        raise _beyond_context(f"{len(prompt):,}", context)
    for token in prompt:
        if (
            isinstance(token, bool)
            or not isinstance(token, Integral)
            or not 0 <= int(token) < vocabulary_size
        ):
            message = f"A token id must be a whole number from 0 to {vocabulary_size - 1}; got {token!r:.80}."
            raise PlaygroundError(message, "prompt")
    tokens = [int(token) for token in prompt]
    return EncodedPrompt(tokens, tokens, are_ids=True)


def parse_canvas(canvas: str, vocabulary: Vocabulary) -> ParsedCanvas:
    checked_text(canvas, "canvas")
    # A hole stands for at least one token, as the letter does.
    if vocabulary.is_far_beyond(HOLE.sub(" a", canvas, count=MAX_LENGTH), 2 * MAX_LENGTH):
        raise _canvas_too_long()
    tokens: list[tuple[int, str] | None] = []
    holes: list[Hole] = []
    loose_text, start = {}, 0

    def add_given(text: str, space: str = "") -> None:
        tokens.extend(own := vocabulary.split(text.removesuffix(space)))
        if loose := space if own else text:
            loose_text[len(tokens)] = loose

    for hole in HOLE.finditer(canvas):
        text = canvas[start : hole.start()]
        # An earlier hole will be a word, as the letter is.
        add_given(text, vocabulary.space_of_next_word("a" * bool(holes) + text))
        holes.append(Hole(len(tokens), *_lengths(hole)))
        tokens += [None] * holes[-1].most
        start = hole.end()
        if len(tokens) > MAX_LENGTH:
            raise _canvas_too_long()
    if not holes:
        raise PlaygroundError(
            "The canvas has no holes. Mark them with [MASK], or [MASK*8] for eight.", "canvas"
        )
    add_given(canvas[start:])
    if len(tokens) > MAX_LENGTH:
        raise _canvas_too_long()
    if sum(hole.least < hole.most for hole in holes) > MAX_RANGED_HOLES:
        message = (
            f"A canvas may have up to {MAX_RANGED_HOLES} holes with a range. Give the others one length."
        )
        raise PlaygroundError(message, "canvas")
    return ParsedCanvas(tokens, holes, loose_text)


def text_as_canvas(text: str, vocabulary: Vocabulary) -> ParsedCanvas:
    """All of it is given, also where it spells a hole."""
    is_long = vocabulary.is_far_beyond(checked_text(text, "revise"), MAX_LENGTH)
    if is_long or len(tokens := vocabulary.split(text)) > MAX_LENGTH:
        raise PlaygroundError(f"revise takes up to {MAX_LENGTH:,} tokens. Revise a part at a time.", "revise")
    if not tokens:
        raise PlaygroundError("There is no text to revise.", "revise")
    return ParsedCanvas(tokens)


def _lengths(hole: re.Match[str]) -> tuple[int, int]:
    counts = _LENGTHS.fullmatch("1" if hole[1] is None else hole[1].strip())
    least, most = (int(counts[1]), int(counts[2] or counts[1])) if counts else (0, 0)
    if not 1 <= least <= most:
        accepted = f"from 1 to {MAX_LENGTH:,} masks, as in [MASK*8], or a rising range, as in [MASK*1..8]"
        raise PlaygroundError(f"A hole holds {accepted}; got {hole[0]:.80}.", "canvas")
    return least, most


def _conversation(
    as_given: Any, messages: Sequence[Message], vocabulary: Vocabulary, context: int, thinking: bool | None
) -> EncodedPrompt:
    if not vocabulary.chats:
        # Without a template, the turns are one running text, in which each answer continues its prompt.
        text = ""
        for message in with_tools_as_text(messages):
            continues = not text or message["role"] == "assistant"
            text += message["content"] if continues else "\n" + message["content"]
        return _continuation(as_given, text, vocabulary, context)
    if not messages[-1].get("prefix"):
        text = vocabulary.template.render(messages, thinking)
        tokens = _encode(text, vocabulary, context)
        return EncodedPrompt(as_given, tokens, text, messages=messages, opens_a_turn=True)
    # The answer has begun, so the place for reasoning has passed.
    text = vocabulary.template.render(messages[:-1], thinking=False) + messages[-1]["content"]
    return replace(
        _continuation(as_given, text, vocabulary, context), opening=(), closing=(), messages=messages
    )


def _continuation(as_given: Any, text: str, vocabulary: Vocabulary, context: int) -> EncodedPrompt:
    # Left in, that space would be a token of its own, which models seldom saw before a word.
    space = vocabulary.space_of_next_word(text)
    tokens = _encode(text.removesuffix(space), vocabulary, context)
    return EncodedPrompt(
        as_given,
        tokens,
        text,
        vocabulary.opening_for(tokens),
        vocabulary.closing,
        drops_leading_space=bool(space) or (not text and vocabulary.adds_leading_space),
    )


def _encode(text: str, vocabulary: Vocabulary, context: int) -> list[int]:
    tokens = vocabulary.encode_near(text, context)
    if tokens is None:
        raise _beyond_context(f"over {context:,}", context)
    return tokens


def _beyond_context(count: str, context: int) -> PlaygroundError:
    cause = f"The prompt ({count} tokens) and length exceed the model's context of {context:,} tokens"
    return PlaygroundError(f"{cause}. Shorten the prompt or start a new chat.", "length")


def _canvas_too_long() -> PlaygroundError:
    return PlaygroundError(f"The canvas is too long. It may have up to {MAX_LENGTH:,} tokens.", "canvas")
