"""Prompts with optional expected answers, from files as people save and publish them."""

import codecs
import gzip
import json
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.lab import tables
from playground.lab.cases import Case, CaseReader, Row

MAX_BYTES = 25_000_000
_TEXTS = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_BINARY = {".parquet": tables.from_parquet, ".xlsx": tables.from_workbook}

# Given every encoding that it knows, chardet often takes a short file for a rare one.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("gb18030", "big5", "cp932", "cp949"),
)
_LEAST_CONFIDENCE = 0.01  # chardet gives a short file in a Western code page 0.02 to 0.09
# Python's codecs that are not for files. Punycode takes quadratic time.
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
_CURE = "Save it as UTF-8, or name its encoding with encoding or --encoding."
_NOT_TEXT = "It is not plain text. Save it as UTF-8; from a spreadsheet, as CSV."
_WRAPPERS = ("examples", "data")  # the keys under which a JSON object holds its rows
_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)


def read_prompts(
    path: str | PathLike[str],
    columns: Mapping[str, str | None] | None = None,
    template: str | None = None,
    *,
    shots: int | None = None,
    limit: int | None = None,
    encoding: str | None = None,
) -> list[Case]:
    """The cases in a text, CSV, TSV, JSON Lines, Parquet or Excel file, which may be packed as .gz.

    `columns` maps prompt, canvas, expected or choices to the file's own names. `template` makes each prompt
    from the columns that it names in braces. The first `shots` rows go before each prompt as solved examples,
    and the next `limit` rows are the cases. `encoding` is detected unless it is named.
    """
    reader = CaseReader(columns, template, shots, limit)
    cases = cases_in(Path(path), reader, encoding)
    for warning in filter(None, [*reader.warnings, reader.missed_answers]):
        warnings.warn(warning, stacklevel=2)
    return cases


def cases_in(file: Path, reader: CaseReader, encoding: Any = None) -> list[Case]:
    packed = file.suffix.lower() == ".gz"
    ending = Path(file.stem if packed else file).suffix.lower()
    if encoding is not None:
        _check_encoding(encoding, ending)
    try:
        if ending not in (*_TEXTS, *_BINARY):
            raise PlaygroundError("Save it as .txt, .csv, .tsv, .jsonl, .parquet or .xlsx.")
        with gzip.open(file) if packed else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        tables.check_size(len(content), MAX_BYTES)
        if ending in _BINARY:
            return reader.cases(_BINARY[ending](content, reader, MAX_BYTES))
        if encoding is None:
            encoding = _detected(content)
            if not encoding.lower().startswith(("ascii", "utf")):
                reader.warnings.append(f"{file.name} was read as {encoding}, which is a guess. {_CURE}")
        return reader.cases(_rows(_decode(content, encoding), ending, reader))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "It is not a whole gzip file"
        raise PlaygroundError(f"{file.name} cannot be read. {cause}.", "prompts") from None
    except PlaygroundError as error:
        raise PlaygroundError(f"{file.name} cannot be read. {error}", error.setting or "prompts") from None


def _check_encoding(encoding: Any, ending: str) -> None:
    if ending in _BINARY:
        raise PlaygroundError(f"A {ending} file has no encoding to name. Leave it out.", "encoding")
    try:
        "a".encode(encoding)
        known = codecs.lookup(encoding).name not in _NOT_FOR_FILES
    except (LookupError, TypeError, ValueError):
        known = False
    if not known:
        message = f"encoding must be a name such as utf-8, cp1252 or gbk; got {encoding!r:.80}."
        raise PlaygroundError(message, "encoding")


def _detected(content: bytes) -> str:
    import chardet

    guess = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)
    if not guess["encoding"]:
        raise PlaygroundError(_NOT_TEXT)
    if guess["confidence"] < _LEAST_CONFIDENCE:
        raise PlaygroundError(f"Its encoding cannot be told, as when a UTF-8 file has a stray byte. {_CURE}")
    return guess["encoding"]


def _decode(content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise PlaygroundError(f"Line {line} is not in {encoding.upper()}. {_CURE}") from None
    if "\0" in text:
        raise PlaygroundError(_NOT_TEXT)
    text = re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    fenced = _FENCE.fullmatch(text.strip())  # as copied from a chat
    return f"\n{fenced[1]}" if fenced else text


def _rows(text: str, ending: str, reader: CaseReader) -> Iterator[Row]:
    if "json" in ending:
        # A row with a text of several lines may hold code, so it is not tidied.
        lines = (line if "\\n" in line else tables.tidy(line) for line in text.split("\n"))
        return _from_json("\n".join(lines), reader)
    text = tables.tidy(text)
    if (rows := tables.from_text(text, ending, reader)) is not None:
        return rows
    if ending != ".txt" and text.strip():
        raise tables.no_header(text.strip().partition("\n")[0])
    return (
        (f"Line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    )


def _from_json(text: str, reader: CaseReader) -> Iterator[Row]:
    """One object a line, or one document: an array, an object that wraps an array, or a single row."""
    first_line, _, rest = text.strip().partition("\n")
    if not first_line or (rest and not first_line.startswith("[") and first_line.strip() != "{"):
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"Line {number}", _load_json(line.strip(), number)
        return
    document = _load_json(text, first_line=1)
    if isinstance(document, dict) and not reader.known(list(document)):
        document = next((document[key] for key in _WRAPPERS if isinstance(document.get(key), list)), document)
    if isinstance(document, list):
        yield from ((f"Item {number}", item) for number, item in enumerate(document, 1))
    else:
        yield "Line 1", document


def _load_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large")
        message = f'Line {line} is not JSON ({cause}). Write one object a line, such as {{"prompt": "Hi"}}.'
        raise PlaygroundError(message) from None
