"""The options of a multiple-choice question, and which is right, in the layouts that data sets use."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from random import Random
from string import ascii_uppercase
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.lab.literals import is_from_numpy, literal

# These match a column's name in lower case, with spaces for its punctuation.
_OPTION_COLUMN = re.compile(r"(option|choice|answer|ending|sol|op|mc answer|) ?([a-j]|\d)")
_WRONG_COLUMN = re.compile(r"(?:incorrect answer|wrong answer|distractor) ?\d")
_SPELT_WHOLE = re.compile(r"(-?\d{1,2})(?:\.0+)?(?:[eE]\+?0+)?")
_OWN_LETTER = re.compile(
    r"\s*[(\uff08]?([A-Za-z]) ?(?:[)\uff09\uff0e\u3001]|[.:](?![A-Za-z]\.))\s*(.+)", re.DOTALL
)


class Options(NamedTuple):
    labels: list[str]  # as the file names them
    texts: list[str]
    right: int | None = None  # where the layout itself tells
    counts_from_zero: bool = False  # where the layout is known to

    @property
    def listing(self) -> str:
        return "\n".join(
            f"{letter}. {text}" for letter, text in zip(ascii_uppercase, self.texts, strict=False)
        )


class Answered(NamedTuple):
    where: str
    options: Options
    answer: Any


def in_one_column(name: str, cell: Any) -> Options | None:
    value = literal(cell)
    pairs: Iterable[tuple[Any, Any]]
    match value:
        case {"text": list(texts)}:
            labels = value.get("label")
            pairs = zip(labels if isinstance(labels, list) else ascii_uppercase, texts, strict=False)
        case {"choices": list(texts), "labels": list(marks)}:  # as in TruthfulQA
            return _marked(dict(zip(texts, marks, strict=False)))
        case dict() if name == "target scores":  # as in BIG-bench
            return _marked(value)
        case dict():
            pairs = value.items()
        case list() if all(isinstance(choice, Mapping) and "text" in choice for choice in value):
            pairs = ((choice.get("label"), choice["text"]) for choice in value)
        case list() if len(value) <= len(ascii_uppercase):
            pairs = zip(ascii_uppercase, value, strict=False)
        case _:
            return None
    options = _options(pairs)
    return options and options._replace(counts_from_zero=name == "endings" or is_from_numpy(cell))


def in_several_columns(row: Mapping[str, Any], answer: Any) -> Options | None:
    """As A, B, C or option1, option2; or as the answer beside wrong ones. The row has plain names."""
    if answer is not None and (
        wrong := [v for name, v in row.items() if _WRONG_COLUMN.fullmatch(name) and v]
    ):
        return _marked(dict.fromkeys(map(str, wrong), 0) | {str(answer): 1})
    groups: dict[str, dict[str, Any]] = {}
    for name, value in row.items():
        if found := _OPTION_COLUMN.fullmatch(name):
            groups.setdefault(found[1], {})[found[2].upper()] = value
    for stem, columns in groups.items():
        labels = "".join(sorted(columns))
        in_order = len(labels) > 1 and any(
            run.startswith(labels) for run in ("ABCDEFGHIJ", "0123456789", "123456789")
        )
        # Columns named only A and B may be the terms of a sum, and answer1 and answer2 may both be right.
        named = re.fullmatch(rf"[(]?[{labels}][{labels}, )]*", str(answer).upper())
        if in_order and (stem not in ("", "answer") or (labels[0] == "A" and (named or (stem and answer)))):
            return _options((label, columns[label]) for label in labels if columns[label] not in (None, ""))
    return None


def right_letters(questions: Sequence[Answered]) -> list[Any]:
    """Each answer as a letter. A 2 may be a label, a text or a position, so all the rows decide together."""
    questions = list(map(_with_a_whole_number, questions))
    given = [one for one in questions if one.answer not in (None, "", -1) and one.options.right is None]
    numbered = [one for one in given if _is_number(one.answer)]
    readings = _readings(numbered, only_numbers=len(numbered) == len(given))
    misses = {read: [one for one in numbered if read(one) is None] for read in readings}
    read = min(readings, key=lambda read: len(misses[read]))
    for one in misses[read][:1]:
        cure = "Give its letter or its text, or in JSON its index from 0 as a number"
        raise PlaygroundError(
            f"{one.where}: the answer {one.answer!r:.80} is none of the choices. {cure}.", "expected"
        )
    return [_letter(one, read) for one in questions]


Reading = Callable[[Answered], int | None]


def _readings(numbered: list[Answered], only_numbers: bool) -> list[Reading]:
    """Those that the file allows, the likeliest first."""
    numbers = {int(one.answer) for one in numbered}
    most = max((len(one.options.texts) for one in numbered), default=0)
    typed = all(type(one.answer) is int for one in numbered)
    readings: list[Reading] = [_by_label, _by_text]
    if typed or (only_numbers and all(one.options.counts_from_zero for one in numbered)):
        readings.insert(0, _from_zero)
    elif only_numbers and 0 in numbers:
        readings.append(_from_zero)
    if only_numbers and numbers == set(range(1, most + 1)):
        readings.append(_from_one)
    return readings


def _letter(one: Answered, read_number: Reading) -> Any:
    index = one.options.right
    if index is None and _is_number(one.answer):
        index = read_number(one)
    elif index is None:
        index = next((found for read in (_by_label, _by_text) if (found := read(one)) is not None), None)
    if index is not None:
        return ascii_uppercase[index]
    offered = ascii_uppercase[: len(one.options.texts)]
    if isinstance(one.answer, str) and re.fullmatch(rf"[{offered}](?:[, ]*[{offered}])+", one.answer):
        return ", ".join(sorted(set(one.answer) - set(", ")))  # all of them must be picked
    if isinstance(one.answer, str) and re.fullmatch(rf"[{offered.lower()}]", one.answer):
        return one.answer.upper()
    if isinstance(one.answer, list):
        return [
            _letter(one._replace(answer=answer), _from_zero if type(answer) is int else _by_text)
            for answer in one.answer
        ]
    return None if one.answer == -1 else one.answer  # the hub's mark for an answer that is kept secret


def _with_a_whole_number(one: Answered) -> Answered:
    """pandas and spreadsheets write an index as 1.0 or 1E+00."""
    if type(one.answer) not in (str, float) or _by_text(one) is not None:
        return one
    if not (whole := _SPELT_WHOLE.fullmatch(str(one.answer))):
        return one
    return one._replace(answer=int(whole[1]) if type(one.answer) is float else str(int(whole[1])))


def _is_number(answer: Any) -> bool:
    return type(answer) in (int, str) and re.fullmatch(r"[0-9]{1,18}", str(answer)) is not None


def _by_label(one: Answered) -> int | None:
    return _position(str(one.answer), one.options.labels)


def _by_text(one: Answered) -> int | None:
    return None if one.answer is None else _position(str(one.answer).strip(), one.options.texts)


def _from_zero(one: Answered) -> int | None:
    return _position(int(one.answer), range(len(one.options.texts)))


def _from_one(one: Answered) -> int | None:
    return _position(int(one.answer) - 1, range(len(one.options.texts)))


def _position(item: Any, items: Sequence[Any]) -> int | None:
    return items.index(item) if item in items else None


def _marked(marks: Mapping[Any, Any]) -> Options | None:
    """Such files put the right option first, so they are shuffled, in the same way each time."""
    texts = sorted(marks, key=str)
    Random(ascii(texts)).shuffle(texts)
    right = [index for index, text in enumerate(texts) if marks[text] == 1]
    if len(right) != 1 or len(texts) > len(ascii_uppercase):
        return None
    return Options(list(ascii_uppercase[: len(texts)]), [str(text).strip() for text in texts], right[0])


def _options(pairs: Iterable[tuple[Any, Any]]) -> Options | None:
    listed = [(str(label), str(text).strip()) for label, text in islice(pairs, len(ascii_uppercase))]
    texts = [text for _, text in listed]
    own = [found for text in texts if (found := _OWN_LETTER.fullmatch(text))]
    if "".join(found[1].upper() for found in own) == ascii_uppercase[: len(texts)] and texts[1:]:
        texts = [found[2] for found in own]
    return Options([label for label, _ in listed], texts) if listed else None
