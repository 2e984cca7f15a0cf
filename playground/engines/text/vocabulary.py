"""Between text and tokens, in both directions, exact to the byte."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from threading import Lock
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from playground.engines.text.answer import REASONING_MARKERS
from playground.engines.text.template import ChatTemplate

_BYTE_OF_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Calls are read from the answer's text, so their delimiters stay in it.
_TOOL_MARKERS = ("<tool_call>", "</tool_call>", "<|tool_call>", "<tool_call|>", '<|"|>')
_PIECE = 8192  # characters
_FEWEST_WORDS = 256
_ENDING = 256  # characters that are enough to tell how a text's end is tokenized


class Vocabulary:
    def __init__(
        self, tokenizer: Any, mask_id: int | None, thinks: bool = False, needs_bos: bool = False
    ) -> None:
        """With `thinks`, a chat template that can switch reasoning off is left at its own default.

        With `needs_bos`, raw text begins with the BOS token even if the tokenizer does not add it.
        """
        self.template = ChatTemplate(tokenizer, thinks)
        self._tokenizer = tokenizer
        self._size = len(tokenizer)
        self._mask_spelling: str = "" if mask_id is None else tokenizer.convert_ids_to_tokens(mask_id)
        self._bytes: dict[int, bytes] = {}
        self._one_long_text = Lock()
        self._last_long_text: tuple[str, int, list[int] | None] = "", 0, None
        added = tokenizer.added_tokens_decoder
        self._added: dict[int, str] = {token_id: token.content for token_id, token in added.items()}
        special = {*tokenizer.all_special_ids, *(i for i, token in added.items() if token.special)}
        special |= set() if mask_id is None else {mask_id}
        spellings = {token_id: tokenizer.convert_ids_to_tokens(token_id) for token_id in special}
        self.markers: dict[int, str] = {
            i: text for i, text in spellings.items() if text not in (*REASONING_MARKERS, *_TOOL_MARKERS)
        }
        self.chats = bool(tokenizer.chat_template)

        self._anchor = self.encode("a")
        self._byte_level = tokenizer.is_fast and "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)
        # WordPiece and SentencePiece begin every word with a space, the first one too.
        self.adds_leading_space = self.token_bytes(self._anchor[0]).startswith(b" ")
        wrapped: list[int] = tokenizer("a")["input_ids"]
        start = wrapped.index(self._anchor[0])
        self.opening, self.closing = tuple(wrapped[:start]), tuple(wrapped[start + len(self._anchor) :])
        self._adds_bos = needs_bos and not self.opening and tokenizer.bos_token_id is not None
        if self._adds_bos:
            self.opening = (tokenizer.bos_token_id,)

    def opening_for(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """What goes before a raw text. One that has been through a chat template brings its own start."""
        has_own = tokens and tokens[0] in (self.markers if self._adds_bos else self.opening[:1])
        return () if has_own else self.opening

    def encode(self, text: str) -> list[int]:
        """The mask token's spelling is ordinary text here."""
        return [token for part in self._parts(text) for token in self._tokenize(part)["input_ids"]]

    def encode_near(self, text: str, limit: int) -> list[int] | None:
        """None for a text that is far beyond `limit` tokens. The choices of one request share the work."""
        if len(text) <= _PIECE:
            return self.encode(text)
        with self._one_long_text:
            if self._last_long_text[:2] != (text, limit):
                self._last_long_text = (
                    text,
                    limit,
                    None if self._counts_beyond(text, limit) else self.encode(text),
                )
            tokens = self._last_long_text[2]
        return None if tokens is None else list(tokens)

    def is_far_beyond(self, text: str, limit: int) -> bool:
        return len(text) > _PIECE and self.encode_near(text, limit) is None

    def _counts_beyond(self, text: str, limit: int) -> bool:
        """Counts a piece at a time, and stops once it is sure. The margin covers the words that are cut."""
        room = limit + limit // 8 + 256
        for start in range(0, len(text), _PIECE) if len(text) > max(_PIECE, limit) else ():
            if (room := room - len(self.encode(text[start : start + _PIECE]))) < 0:
                return True
        return False

    def split(self, text: str) -> list[tuple[int, str]]:
        """Each token with the characters that it stands for, as typed and not as normalised."""
        if not self._tokenizer.is_fast:
            return [(token, "" if index else text) for index, token in enumerate(self.encode(text))]
        tokens: list[tuple[int, str]] = []
        for part in self._parts(text):
            encoding = self._tokenize(part, return_offsets_mapping=True)
            ends = accumulate((end for _, end in encoding["offset_mapping"][:-1]), max)
            pieces = (part[start:end] for start, end in pairwise([0, *ends, len(part)]))
            tokens += zip(encoding["input_ids"], pieces, strict=False)
        return tokens

    def space_of_next_word(self, text: str) -> str:
        """The white space at the text's end that belongs to the token of a word written after it.

        That is the one space after a word. Of an indentation, Qwen's tokenizer gives the next word one space,
        ModernBERT's none, and BERT's all.
        """
        space = text[len(text.rstrip()) :]
        if not space or (space == " " and text != " "):
            return space
        if not self._tokenizer.is_fast:
            return " " * text.endswith(" ")
        token, piece = self.split(text[-_ENDING:] + "a")[-1]
        taken = piece.removesuffix("a")
        return taken if taken.isspace() and self.token_bytes(token).startswith(b" ") else ""

    def render_chat(self, messages: Sequence[Mapping[str, str]]) -> str:
        return self.template.render(list(map(dict, messages)))

    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds to a text. Special tokens, and ids beyond the tokenizer, add nothing."""
        if token_id not in self._bytes:
            self._bytes[token_id] = self._look_up_bytes(token_id)
        return self._bytes[token_id]

    @cached_property
    def joining(self) -> list[int]:
        """The tokens that go on from the character before them, and so cannot begin a word."""
        return [token for token in range(self._size) if self.token_bytes(token)[:1].strip()]

    @property
    def has_words(self) -> bool:
        """One that spells by letters has no use for the difference, as a word takes it several tokens."""
        return self._size - len(self.joining) >= _FEWEST_WORDS

    def spell(self, token_id: int) -> str:
        """The token on its own, for showing: a marker by its name, and part of a character by its bytes."""
        return self.markers.get(token_id) or self.token_bytes(token_id).decode(errors="backslashreplace")

    def _look_up_bytes(self, token_id: int) -> bytes:
        if token_id in self.markers:
            return b""
        if token_id in self._added:
            return self._added[token_id].encode()
        token = self._tokenizer.convert_ids_to_tokens(token_id) if token_id < self._size else None
        if token is None:
            return b""
        if self._byte_level and all(character in _BYTE_OF_CHARACTER for character in token):
            return bytes(_BYTE_OF_CHARACTER[character] for character in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        # Alone, a token would lose the space that joins it to the one before.
        before: str = self._tokenizer.decode(self._anchor)
        return str(self._tokenizer.decode([*self._anchor, token_id])).removeprefix(before).encode()

    def _parts(self, text: str) -> list[str]:
        """The text, cut inside each spelling of the mask so that the tokenizer never meets it whole."""
        spelling = self._mask_spelling
        if not spelling:
            return [text]
        inside = next((index for index, character in enumerate(spelling) if character.isalnum()), 1) or 1
        cuts = [match.start() + inside for match in re.finditer(re.escape(spelling), text)]
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]

    def _tokenize(self, text: str, **options: Any) -> Any:
        return self._tokenizer(text, add_special_tokens=False, verbose=False, **options)
