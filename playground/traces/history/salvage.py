"""Reads rows from the pages of a damaged SQLite file, as its file format describes them.

SQL cannot reach a row below a damaged page, and Python's sqlite3 lacks the shell's `.recover`.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

PAGE_SIZE = 4096

_TABLE_LEAF = b"\x0d"
_INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FLOAT, _FIRST_BLOB = 7, 12


def readable_rows(path: Path) -> Iterator[list[Any]]:
    """Of every table. Damage can look like a row, so check each one."""
    with path.open("rb") as file:
        for number in count(2):  # the first page holds the schema
            if not (page := _page(file, number)):
                return
            if not page.startswith(_TABLE_LEAF):
                continue
            for cell in range(min(int.from_bytes(page[3:5]), PAGE_SIZE // 2)):
                with suppress(ValueError, LookupError, struct.error):
                    yield _values(_payload(file, page, int.from_bytes(page[8 + 2 * cell : 10 + 2 * cell])))


def _page(file: BinaryIO, number: int) -> bytes:
    file.seek((number - 1) * PAGE_SIZE)
    return file.read(PAGE_SIZE)


def _payload(file: BinaryIO, page: bytes, start: int) -> bytes:
    """What does not fit in its page goes on in a chain of others."""
    size, start = _varint(page, start)
    _, start = _varint(page, start)
    most, least = PAGE_SIZE - 35, (PAGE_SIZE - 12) * 32 // 255 - 23
    if size <= most:
        return page[start : start + size]
    local = least + (size - least) % (PAGE_SIZE - 4)
    end = start + (local if local <= most else least)
    payload, following, seen = bytearray(page[start:end]), int.from_bytes(page[end : end + 4]), {0}
    while len(payload) < size:
        if following in seen:
            raise ValueError("the chain is broken")
        seen.add(following)
        more = _page(file, following)
        payload += more[4:]
        following = int.from_bytes(more[:4])
    return bytes(payload[:size])


def _values(record: bytes) -> list[Any]:
    header_size, at = _varint(record, 0)
    values: list[Any] = []
    start = header_size
    while at < header_size:
        kind, at = _varint(record, at)
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
            continue
        size = (
            (kind - _FIRST_BLOB) // 2
            if kind >= _FIRST_BLOB
            else 8
            if kind == _FLOAT
            else _INTEGER_SIZES[kind]
        )
        stored, start = record[start : start + size], start + size
        if kind >= _FIRST_BLOB:
            values.append(stored.decode(errors="replace") if kind % 2 else stored)
        else:
            values.append(
                struct.unpack(">d", stored)[0] if kind == _FLOAT else int.from_bytes(stored, signed=True)
            )
    if start != len(record):
        raise ValueError("the columns do not fill the record")
    return values


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where the next thing starts."""
    value = 0
    for end in range(at + 1, at + 9):
        value = value << 7 | data[end - 1] & 0x7F
        if data[end - 1] < 0x80:
            return value, end
    return value << 8 | data[at + 8], at + 9
