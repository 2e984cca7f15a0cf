"""Prompts with optional expected answers, from files as people save them."""

import codecs
import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError

MAX_BYTES = 10_000_000
ENDINGS = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")

# Where a file has several names for one field, the first here wins.
_NAMES = {
    "prompt": ("prompt", "prompts", "question", "questions"),
    "canvas": ("canvas",),
    "expected": ("expected", "expected answer", "expected answers", "expected output", "answer", "answers"),
}
_ROWS_ABOVE_THE_HEADER = 20
_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Case:
    """One prompt of a sweep."""

    prompt: str = ""
    canvas: str | None = None
    expected: tuple[str, ...] = ()  # any one of these is right


def read_prompts(path: str | PathLike[str]) -> list[Case]:
    file = Path(path)
    try:
        if file.suffix.lower() not in ENDINGS:
            raise PlaygroundError("Save it as text, CSV, TSV or JSON Lines: .txt, .csv, .tsv or .jsonl.")
        with file.open("rb") as stream:
            text = _decode(stream.read(MAX_BYTES + 1))
        cases = list(_parse(text, file.suffix.lower()))
        if not cases:
            raise PlaygroundError("It has no prompts.")
        return cases
    except OSError as error:
        raise PlaygroundError(f"{file.name} cannot be read. {error.strerror}.", "prompts") from None
    except PlaygroundError as error:
        raise PlaygroundError(f"{file.name} cannot be read. {error}", "prompts") from None


def case_from(item: Any, where: str) -> Case:
    """From a string, or from a mapping with prompt or canvas and perhaps expected."""
    fields = {"prompt": item} if isinstance(item, str) else item
    if not isinstance(fields, Mapping):
        raise PlaygroundError(
            f"{where} must be text, or an object with a prompt; got {item!r:.80}.", "prompts"
        )
    values = list(fields.values())
    found = {field: values[index] for field, index in _columns(list(map(str, fields))).items()}
    prompt, canvas = found.get("prompt") or "", found.get("canvas") or ""
    if not isinstance(prompt, str) or not isinstance(canvas, str):
        raise PlaygroundError(f"{where}: a prompt must be text; got {item!r:.80}.", "prompts")
    if not (prompt.strip() or canvas.strip()):
        raise PlaygroundError(f"{where} has no prompt or canvas; got {item!r:.80}.", "prompts")
    return Case(_tidy(prompt), _tidy(canvas) or None, expected_answers(found.get("expected"), where))


def expected_answers(value: Any, where: str) -> tuple[str, ...]:
    answers = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(answer, str | int | float) for answer in answers):
        message = f"{where}: expected must be text, a number or a list of them; got {value!r:.80}."
        raise PlaygroundError(message, "expected")
    return tuple(filter(None, (_tidy(str(answer)) for answer in answers)))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode().strip())


def _decode(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise PlaygroundError(f"It is larger than {MAX_BYTES // 1_000_000} MB.")
    marked = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    # A file with any UTF-8 in it would turn to nonsense as Windows-1252.
    is_utf8 = content.isascii() or not content.decode(errors="ignore").isascii()
    try:
        text = content.decode(marked or ("utf-8" if is_utf8 else "cp1252"))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        message = f"Line {line} is not in UTF-8, UTF-16 or Windows-1252 like the rest. Save it as UTF-8."
        raise PlaygroundError(message) from None
    if "\0" in text:
        raise PlaygroundError("It is not plain text. Save it as UTF-8; from a spreadsheet, as CSV.")
    text = re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a"))
    fenced = _FENCE.fullmatch(text.strip())  # as copied from a chat
    return f"\n{fenced[1]}" if fenced else text


def _parse(text: str, ending: str) -> Iterator[Case]:
    if "json" in ending:
        return _from_json(text)
    if header := _find_header(text, ending):
        return _from_table(text, *header)
    if ending != ".txt" and text.strip():
        raise PlaygroundError(
            "It has no header with a column named prompt. Add the row prompt,expected above the prompts, "
            "or save one prompt a line as .txt."
        )
    return (Case(_tidy(line)) for line in text.split("\n") if line.strip())


def _from_json(text: str) -> Iterator[Case]:
    if text.lstrip().startswith("["):
        items = _load_json(text, first_line=1)
        yield from (case_from(item, f"Item {number}") for number, item in enumerate(items, 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield case_from(_load_json(line.strip(), number), f"Line {number}")


def _load_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large")
        message = f'Line {line} is not JSON ({cause}). Write one object a line, such as {{"prompt": "Hi"}}.'
        raise PlaygroundError(message) from None


def _columns(names: list[str]) -> dict[str, int]:
    plain = [" ".join(re.findall(r"[^\W_]+", name.casefold())) for name in names]
    columns = {}
    for field, spellings in _NAMES.items():
        if name := next((spelling for spelling in spellings if spelling in plain), None):
            if plain.count(name) > 1:
                raise PlaygroundError(f"Two columns are named {name}. Rename or remove one.", "prompts")
            columns[field] = plain.index(name)
    return columns


def _find_header(text: str, ending: str) -> tuple[int, str, list[str]] | None:
    """The line, delimiter and names of the row most like a header. A title may say "Prompts" too."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")]
    candidates = []
    for number, line in lines[:_ROWS_ABOVE_THE_HEADER]:
        for delimiter in ",;\t|":
            names = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            columns = _columns(names)
            # In a text file, a line such as "Question, please" is a prompt.
            convincing = ending != ".txt" or len(columns) > 1 or (number == lines[0][0] and len(names) == 1)
            if columns.keys() & {"prompt", "canvas"} and convincing:
                candidates.append(((len(columns), -number, len(names)), (number, delimiter, names)))
    return max(candidates)[1] if candidates else None


def _from_table(text: str, header_line: int, delimiter: str, names: list[str]) -> Iterator[Case]:
    body = text.split("\n")[header_line:]
    if len(names) == 1:
        # With one column there is no telling the delimiter, and a comma in a prompt need not be quoted.
        delimiter = "\0"
    padded = delimiter not in "\t\0"
    rows = csv.reader(StringIO("\n".join(body)), delimiter=delimiter, skipinitialspace=padded, strict=True)
    columns, line = _columns(names), header_line + 1
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    try:
        for row in rows:
            where, line = f"Line {line}", header_line + rows.line_num + 1
            if any(cell.strip() for cell in row[len(names) :]):
                raise PlaygroundError(
                    f"{where} has {len(row)} cells, and the header has {width}. "
                    f"Put a prompt that contains {delimiter!r} in double quotes."
                )
            if any(cell.strip(" \t,;") for cell in row) and row != names:
                yield case_from({field: row[i] for field, i in columns.items() if i < len(row)}, where)
    except csv.Error as error:
        raise PlaygroundError(
            f'Line {line} has a broken cell ({error}). Quote the whole cell, and write a quote in it as "".'
        ) from None
