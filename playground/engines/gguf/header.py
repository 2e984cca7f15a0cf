"""The metadata and the table of tensors at the start of a GGUF file.

The gguf package's reader makes an array of every string, which for a large vocabulary takes many seconds.
This one also works without the extra, and on the first bytes of a download.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from playground.errors import PlaygroundError

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_ARCHITECTURE = "general.architecture"
# Far above any model's. In a large file, a damaged count would otherwise read the weights as metadata.
_MOST_BYTES, _MOST_ITEMS, _MOST_ENTRIES, _MOST_DIMENSIONS = 2**27, 2**22, 2**17, 4


@dataclass(frozen=True)
class TensorEntry:
    shape: tuple[int, ...]  # in torch's order
    type: int
    path: Path
    start: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, TensorEntry]

    @property
    def architecture(self) -> str:
        return str(self.metadata.get(_ARCHITECTURE, "unnamed"))

    def own(self, key: str, default: Any = None) -> Any:
        """One of the keys that are prefixed with the architecture's name."""
        return self.metadata.get(f"{self.architecture}.{key}", default)


def read_header(name: str, path: Path) -> Header:
    try:
        with path.open("rb") as stream:
            return _Reader(name, stream, path.stat().st_size).header(path)
    except EOFError:
        raise cut_short(name, "it ends inside its header") from None
    except OSError as error:
        raise PlaygroundError(f"{name} cannot be read: {error.strerror}.", "model") from None


def architecture_in(name: str, first_bytes: bytes) -> str | None:
    """None if the architecture is named later in the file. Writers put it first."""
    reader = _Reader(name, BytesIO(first_bytes), len(first_bytes))
    try:
        _, keys = reader.counts()
        return next((str(value) for key, value in reader.pairs(keys) if key == _ARCHITECTURE), None)
    except EOFError:
        return None


def cut_short(name: str, evidence: str) -> PlaygroundError:
    return PlaygroundError(f"{name} is cut short: {evidence}. Download or convert it again.", "model")


def damaged(name: str, evidence: str) -> PlaygroundError:
    return PlaygroundError(f"{name} is damaged: {evidence}. Download or convert it again.", "model")


class _Reader:
    def __init__(self, name: str, stream: BinaryIO, size: int) -> None:
        self._name, self._stream, self._size, self._left = name, stream, size, size

    def header(self, path: Path) -> Header:
        tensor_count, key_count = self.counts()
        metadata = dict(self.pairs(key_count))
        table = [
            (self._string(), self._dimensions(), self._number("I"), self._number("Q"))
            for _ in range(self._at_most(_MOST_ENTRIES, tensor_count, "tensors"))
        ]
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise damaged(self._name, f"its alignment is {alignment!r:.40}")
        end = self._size - self._left
        data = end + -end % alignment
        tensors = {name: TensorEntry(dims[::-1], kind, path, data + at) for name, dims, kind, at in table}
        return Header(metadata, tensors)

    def counts(self) -> tuple[int, int]:
        """How many tensors and keys follow."""
        magic = self._take(min(4, self._left))
        if not b"GGUF".startswith(magic):
            pointer = " It is a Git LFS pointer; run: git lfs pull." if magic == b"vers" else ""
            message = f"{self._name} is not a GGUF file: it begins with {magic!r}, not b'GGUF'.{pointer}"
            raise PlaygroundError(message, "model")
        if (version := self._number("I")) not in (2, 3):
            message = f"{self._name} is GGUF version {version}; versions 2 and 3, little-endian, can be read."
            raise PlaygroundError(message, "model")
        return self._number("Q"), self._number("Q")

    def pairs(self, count: int) -> Iterator[tuple[str, Any]]:
        for _ in range(self._at_most(_MOST_ENTRIES, count, "keys")):
            yield self._string(), self._value(self._number("I"))

    def _value(self, kind: int) -> Any:
        if kind == _ARRAY:
            return self._values(
                self._number("I"), self._at_most(_MOST_ITEMS, self._number("Q"), "items in a list")
            )
        return self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self._string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise damaged(self._name, f"its header has a value of the unknown type {kind}")
        return list(self._numbers(_NUMBERS[kind], count))

    def _dimensions(self) -> tuple[int, ...]:
        return self._numbers(
            "Q", self._at_most(_MOST_DIMENSIONS, self._number("I"), "dimensions in a tensor")
        )

    def _at_most(self, most: int, count: int, things: str) -> int:
        if count > self._left:
            raise EOFError
        if count > most:
            raise damaged(self._name, f"its header has {count:,} {things}, and at most {most:,} are read")
        return count

    def _string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="surrogateescape")

    def _number(self, code: str) -> int:
        return int(self._numbers(code, 1)[0])

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        content = self._take(count * struct.calcsize(f"<{code}"))
        return struct.unpack(f"<{count}{code}", content)

    def _take(self, count: int) -> bytes:
        if count > self._left:
            raise EOFError
        self._left -= count
        if self._size - self._left > _MOST_BYTES:
            raise damaged(self._name, f"its header is longer than {_MOST_BYTES // 2**20} MiB")
        if len(content := self._stream.read(count)) < count:  # the file has shrunk meanwhile
            raise EOFError
        return content
