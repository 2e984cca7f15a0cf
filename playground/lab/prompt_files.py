"""Prompts with optional expected answers, from files as people save and publish them."""

import csv
import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.lab.cases import Case, CaseReader, Row

MAX_BYTES = 10_000_000
ENDINGS = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")

# Given every encoding that it knows, chardet often takes a short file for a rare one.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("gb18030", "big5", "cp932", "cp949"),
)
_ROWS_ABOVE_THE_HEADER = 20
_WRAPPERS = ("examples", "data")  # the keys under which a JSON object holds its rows
_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)


def read_prompts(
    path: str | PathLike[str],
    columns: Mapping[str, str | None] | None = None,
    template: str | None = None,
    *,
    shots: int | None = None,
    limit: int | None = None,
) -> list[Case]:
    """The cases in a text, CSV, TSV or JSON Lines file, which may be packed as .gz.

    `columns` maps prompt, canvas, expected or choices to the file's own names. `template` makes each prompt
    from the columns that it names in braces. The first `shots` rows go before each prompt as solved examples,
    and the next `limit` rows are the cases.
    """
    return cases_in(Path(path), CaseReader(columns, template, shots, limit))


def cases_in(file: Path, reader: CaseReader) -> list[Case]:
    packed = file.suffix.lower() == ".gz"
    ending = Path(file.stem if packed else file).suffix.lower()
    try:
        if ending not in ENDINGS:
            raise PlaygroundError("Save it as text, CSV, TSV or JSON Lines: .txt, .csv, .tsv or .jsonl.")
        with gzip.open(file) if packed else file.open("rb") as stream:
            text = _decode(stream.read(MAX_BYTES + 1))
        return reader.cases(_rows(text, ending, reader))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "It is not a whole gzip file"
        raise PlaygroundError(f"{file.name} cannot be read. {cause}.", "prompts") from None
    except PlaygroundError as error:
        raise PlaygroundError(f"{file.name} cannot be read. {error}", error.setting or "prompts") from None


def _encoding(content: bytes) -> str | None:
    import chardet

    # One stray byte makes chardet rule out UTF-8, which would garble the rest of the file unnoticed.
    beyond_ascii = re.sub(r"[\0-\x7f]+", "", content.decode("utf-8", "replace"))
    if 0 < 2 * beyond_ascii.count("\ufffd") <= len(beyond_ascii):
        return "utf-8"
    # chardet takes any file with a Mac's line ends for Mac Roman. So we hide them, except to break a tie.
    sample = content.replace(b"\r", b"\n")
    mac = "MacRoman" if b"\r" in content and b"\n" not in content else ""
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS
    )
    return max(guesses, key=lambda guess: (guess["confidence"], guess["encoding"] == mac))["encoding"]


def _decode(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise PlaygroundError(f"It is larger than {MAX_BYTES // 1_000_000} MB.")
    encoding = _encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        cause = (
            f"Line {line} is not in {encoding.upper()} like the rest" if encoding else "It is not plain text"
        )
        raise PlaygroundError(f"{cause}. Save it as UTF-8; from a spreadsheet, as CSV.") from None
    if "\0" in text:
        raise PlaygroundError("It is not plain text. Save it as UTF-8; from a spreadsheet, as CSV.")
    text = re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    fenced = _FENCE.fullmatch(text.strip())  # as copied from a chat
    return f"\n{fenced[1]}" if fenced else text


def _rows(text: str, ending: str, reader: CaseReader) -> Iterator[Row]:
    if "json" in ending:
        # A row with a text of several lines may hold code, so it is not tidied.
        lines = (line if "\\n" in line else _tidy(line) for line in text.split("\n"))
        return _from_json("\n".join(lines), reader)
    text = _tidy(text)
    if header := _find_header(text, ending, reader):
        return _from_table(text, *header)
    if ending != ".txt" and text.strip():
        first = text.strip().partition("\n")[0]
        raise PlaygroundError(
            f"It has no header with a column named prompt: it begins {first!r:.80}. Say which column is the "
            "prompt with columns, add the row prompt,expected above the prompts, or save one a line as .txt."
        )
    return (
        (f"Line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    )


def _tidy(text: str) -> str:
    """Undoes the invisible changes of editors and clipboards: no-break spaces, and accents split off."""
    return unicodedata.normalize("NFC", text.replace("\xa0", " "))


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


def _find_header(text: str, ending: str, reader: CaseReader) -> tuple[int, str, list[str]] | None:
    """The line, delimiter and names of the row most like a header. A title may say "Prompts" too."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")]
    candidates = []
    for number, line in lines[:_ROWS_ABOVE_THE_HEADER]:
        for delimiter in ",;\t|":
            names = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            known = reader.known(names)
            if known and (ending != ".txt" or _heads_a_text(names, known, delimiter, number == lines[0][0])):
                candidates.append(((known, -number, len(names)), (number, delimiter, names)))
    return max(candidates)[1] if candidates else None


def _heads_a_text(names: list[str], known: int, delimiter: str, first: bool) -> bool:
    """In a text file, "Question, please", "Puzzle" and "Question, answer, repeat: why?" are prompts."""
    if len(names) == 1:
        return first and names[0].strip().lower() in ("prompt", "prompts", "question", "questions", "canvas")
    return known > 1 and (delimiter == "\t" or (first and all(len(name.split()) <= 2 for name in names)))


def _from_table(text: str, header_line: int, delimiter: str, names: list[str]) -> Iterator[Row]:
    # With one column there is no telling the delimiter, and a comma in a prompt need not be quoted.
    delimiter = "\0" if len(names) == 1 else delimiter
    body = "\n".join(text.split("\n")[header_line:])
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    for line, row in _split(body, header_line, delimiter):
        if any(cell.strip() for cell in row[len(names) :]):
            raise PlaygroundError(
                f"Line {line} has {len(row)} cells, and the header has {width}. "
                f"Put a prompt that contains {delimiter!r} in double quotes."
            )
        if any(cell.strip(" \t,;") for cell in row) and row != names:
            # A cell of several lines may be code, whose spaces count.
            cells = (cell if "\n" in cell.strip() else cell.strip() for cell in [*row, *[""] * len(names)])
            yield (
                f"Line {line}",
                {name: cell for name, cell in zip(names, cells, strict=False) if name.strip()},
            )


def _split(body: str, lines_above: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row with the line on which it starts."""
    needs_quotes, rows, line = delimiter not in "\t\0", [], lines_above + 1
    reader = csv.reader(StringIO(body), delimiter=delimiter, skipinitialspace=needs_quotes, strict=True)
    try:
        for row in reader:
            rows.append((line, row))
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        if needs_quotes:
            raise PlaygroundError(
                f'Line {line} has a broken cell ({error}). Quote all of it, and write a quote in it as "".'
            ) from None
        # The file quotes nothing, so its quotation marks are text.
        return [(line, text.split(delimiter)) for line, text in enumerate(body.split("\n"), lines_above + 1)]
    return rows
