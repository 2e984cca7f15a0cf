"""A text as tokens, and which of them make up each word."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

# Chinese and Japanese have no spaces, so there each character counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTERS = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}_])+"
WORD = regex.compile(rf"{_UNSPACED}|{_LETTERS}(?:['\u2019]{_LETTERS})*")


class Part(NamedTuple):
    """A word or a mark. Words that share a token are one part, and white space belongs to none."""

    tokens: range
    start: int  # in characters
    end: int
    is_word: bool


class SplitText:
    def __init__(self, text: str, tokens: Sequence[tuple[int, str]]) -> None:
        """Each token comes with the characters that it stands for."""
        self.text, self.ids = text, [token for token, _ in tokens]
        self.edges = [0, *accumulate(len(piece) for _, piece in tokens)]
        self.parts = self._find_parts()

    @property
    def words(self) -> list[Part]:
        return [part for part in self.parts if part.is_word]

    def spelling(self, part: Part) -> str:
        return self.text[part.start : part.end]

    def _find_parts(self) -> list[Part]:
        word_at = {at: word.span() for word in WORD.finditer(self.text) for at in range(*word.span())}
        parts: list[Part] = []
        for position in range(len(self.ids)):
            start, end = self.edges[position : position + 2]
            piece, words = self.text[start:end], [word_at[at] for at in range(start, end) if at in word_at]
            last = parts[-1] if parts and parts[-1].tokens.stop == position else None
            # A token without characters holds more bytes of the character before it.
            if last and (not piece or (words and words[0][0] < last.end)):
                tokens = range(last.tokens.start, position + 1)
                parts[-1] = last._replace(tokens=tokens, end=words[-1][1] if words else last.end)
            elif words:
                parts.append(Part(range(position, position + 1), words[0][0], words[-1][1], is_word=True))
            elif mark := piece.strip():
                start += piece.index(mark)
                parts.append(Part(range(position, position + 1), start, start + len(mark), is_word=False))
        return parts


def places_of(phrase: str, text: str) -> list[range]:
    """Where it stands as whole words, in any case."""
    inner = {at for word in WORD.finditer(text) for at in range(word.start() + 1, word.end())}
    found = regex.finditer(regex.escape(phrase), text, regex.IGNORECASE)
    return [range(*match.span()) for match in found if inner.isdisjoint(match.span())]
