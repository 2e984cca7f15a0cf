"""The keys at the start of a GGUF file, read without the gguf extra."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from playground.errors import PlaygroundError

_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def read_metadata(path: Path, name: str) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            _magic, _version, _tensors, keys = _unpack(file, "4sIQQ")
            return {_value(file, _STRING): _value(file, *_unpack(file, "I")) for _ in range(keys)}
        except (struct.error, KeyError, MemoryError, OverflowError):
            raise PlaygroundError(f"{name} is cut short or damaged. Fetch it again.", "model") from None


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(*_unpack(file, "Q")).decode(errors="replace")
    if kind == _ARRAY:
        kind, count = _unpack(file, "IQ")
        return [_value(file, kind) for _ in range(count)]
    return _unpack(file, _NUMBERS[kind])[0]
