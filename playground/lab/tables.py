"""The rows of a table: delimited text, an Excel workbook or Parquet."""

import csv
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, time
from io import BytesIO, StringIO
from string import ascii_uppercase
from typing import Any
from zipfile import ZipFile

from playground.errors import PlaygroundError
from playground.lab.cases import CaseReader, Row

Cells = tuple[int, list[str]]  # of one row, after the number of its line

_ROWS_ABOVE_THE_HEADER = 20
_DELIMITERS = ",;\t|"


def from_text(text: str, ending: str, reader: CaseReader) -> Iterator[Row] | None:
    """None if the text is no table."""
    for delimiter in _DELIMITERS if ending != ".txt" else "\t":
        with suppress(csv.Error):
            lines = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
            if rows := _bare_questions((lines.line_num, row) for row in lines):
                return iter(rows)
    if not (header := _find_header(text, ending, reader)):
        return None
    line, delimiter, names = header
    # With one column there is no telling the delimiter, and a comma in a prompt need not be quoted.
    delimiter = "\0" if len(names) == 1 else delimiter
    body = _split("\n".join(text.split("\n")[line:]), line, delimiter)
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    for line, row in body:
        if any(cell.strip() for cell in row[len(names) :]):
            raise PlaygroundError(
                f"Line {line} has {len(row)} cells, and the header has {width}. "
                f"Put a prompt that contains {delimiter!r} in double quotes."
            )
    return _under(names, body, "Line")


def from_workbook(content: bytes, reader: CaseReader, most_bytes: int) -> Iterator[Row]:
    """Its first sheet that has prompts and is not hidden, with the values that its formulas last had."""
    from openpyxl import load_workbook

    size, first_rows = 0, []
    with _blaming("an Excel workbook, or has a password"), warnings.catch_warnings(action="ignore"):
        check_size(sum(part.file_size for part in ZipFile(BytesIO(content)).infolist()), most_bytes)
        with closing(load_workbook(BytesIO(content), read_only=True, data_only=True)) as book:
            sheets: list[Any] = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                rows: list[Cells] = []
                for number, values in enumerate(sheet.values, 1):
                    cells = list(map(_as_typed, values))
                    check_size(size := size + 10 + len(cells) + sum(map(len, cells)), most_bytes)
                    rows += [(number, cells)] * any(cells)
                if (found := _of_a_sheet(rows, reader)) is not None:
                    return found
                first_rows += rows[:1]
    if first_rows:
        raise no_header(", ".join(filter(None, first_rows[0][1])))
    return iter(())


def _of_a_sheet(rows: list[Cells], reader: CaseReader) -> Iterator[Row] | None:
    if questions := _bare_questions(rows):
        return iter(questions)
    known = [reader.known(names) for _, names in rows[:_ROWS_ABOVE_THE_HEADER]]
    if not any(known):
        return None
    start = known.index(max(known))
    return _under(rows[start][1], rows[start + 1 :], "Row")


def from_parquet(content: bytes, reader: CaseReader, most_bytes: int) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with _blaming("a whole Parquet file"):
        file = ParquetFile(BytesIO(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(
            max(file.metadata.num_rows * 10, sum(group.total_byte_size for group in groups)), most_bytes
        )
        size = number = 0
        # A value that repeats is stored once, so the true size shows only as the rows are read.
        for batch in file.iter_batches(batch_size=8, use_threads=False):
            check_size(size := size + batch.nbytes, most_bytes)
            for row in batch.to_pylist(maps_as_pydicts="lossy"):
                yield f"Row {(number := number + 1)}", row


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise PlaygroundError(f"It is larger than {most_bytes // 1_000_000} MB, unpacked.")


def no_header(first_row: str) -> PlaygroundError:
    return PlaygroundError(
        f"It has no header with a column named prompt: it begins {first_row!r:.80}. Say which column is the "
        "prompt with columns, add the row prompt,expected above the prompts, or save one a line as .txt."
    )


def tidy(text: str) -> str:
    """Undoes the invisible changes of editors and clipboards: no-break spaces, and accents split off."""
    return unicodedata.normalize("NFC", text.replace("\xa0", " "))


@contextmanager
def _blaming(what_it_should_be: str) -> Iterator[None]:
    """The libraries meet a damaged file with errors of many types."""
    try:
        yield
    except PlaygroundError:
        raise
    except Exception as error:
        raise PlaygroundError(f"It is not {what_it_should_be} ({error!s:.100}).") from None


def _as_typed(value: Any) -> str:
    """A spreadsheet keeps 42 as 42.0, 0.3 as 0.30000000000000004, and a day as its midnight."""
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else tidy(str(value))


def _bare_questions(rows: Iterable[Cells]) -> list[Row]:
    """As in MMLU's own files: no header, and in each row a question, its options and the right letter."""
    questions: list[Row] = []
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > 3 and cells[-1] in list(ascii_uppercase[: len(cells) - 2]):
            questions.append(
                (f"Line {line}", {"question": cells[0], "choices": cells[1:-1], "answer": cells[-1]})
            )
        elif cells[1:] or (cells and (questions or line > _ROWS_ABOVE_THE_HEADER)):  # a title has one cell
            return []
    return questions


def _under(names: list[str], rows: Iterable[Cells], unit: str) -> Iterator[Row]:
    for line, row in rows:
        if any(cell.strip(" \t,;") for cell in row) and row != names:
            # A cell of several lines may be code, whose spaces count.
            cells = (cell if "\n" in cell.strip() else cell.strip() for cell in [*row, *[""] * len(names)])
            yield (
                f"{unit} {line}",
                {name: cell for name, cell in zip(names, cells, strict=False) if name.strip()},
            )


def _find_header(text: str, ending: str, reader: CaseReader) -> tuple[int, str, list[str]] | None:
    """The line, delimiter and names of the row most like a header. A title may say "Prompts" too."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")]
    candidates = []
    for number, line in lines[:_ROWS_ABOVE_THE_HEADER]:
        for delimiter in _DELIMITERS:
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


def _split(body: str, lines_above: int, delimiter: str) -> list[Cells]:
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
