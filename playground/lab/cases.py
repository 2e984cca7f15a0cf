"""From the rows of a data set, under its own column names, to prompts and their expected answers."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from string import ascii_uppercase
from sys import maxsize
from typing import Any, TypeGuard

from playground.errors import PlaygroundError
from playground.settings.assignments import read_assignments
from playground.settings.description import whole_number

Messages = list[dict[str, str]]
Row = tuple[str, Any]  # its place in the file, such as "Line 3", and its text or mapping

# Where a row has several names for one field, the first here wins.
_NAMES = {
    "prompt": (
        *("prompt", "prompts", "question", "questions", "problem", "instruction", "query", "puzzle"),
        *("messages", "conversation", "conversations", "turns", "input", "inputs", "caption", "text"),
    ),
    "canvas": ("canvas",),
    "expected": (
        *("expected", "expected answer", "expected answers", "expected output", "answer", "answers"),
        *("final answer", "answerkey", "answer key", "target", "targets", "ground truth", "gold"),
        *("solution", "output", "completion"),
    ),
    "choices": ("choices", "options"),
}
_PASSAGES = ("context", "passage", "body")  # what a question is about
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
# A column's name in single or double braces. After LaTeX, as in \frac{a}{b}, an unknown name is left as text.
_FIELD = re.compile(
    r"(?P<latex>\\[a-zA-Z]{2,}|[\^_]|(?<=\}))?(?:\{\{ *(?P<double>[\w -]*?) *\}\}|\{(?P<name>[\w -]+)\})"
)


@dataclass(frozen=True, slots=True)
class Case:
    """One prompt of a sweep."""

    prompt: str | Messages = ""
    canvas: str | None = None
    expected: tuple[str, ...] = ()  # any one of these is right

    @property
    def text(self) -> str:
        """All that the model is given, for showing."""
        turns = [self.prompt] if isinstance(self.prompt, str) else [turn["content"] for turn in self.prompt]
        return "\n".join(filter(None, (*turns, self.canvas)))


class CaseReader:
    """Which columns hold what, how they become a prompt, and how many rows are wanted."""

    def __init__(
        self, columns: Any = None, template: Any = None, shots: Any = None, limit: Any = None
    ) -> None:
        if not isinstance(template, str | None):
            raise PlaygroundError(f"template must be text; got {template!r:.80}.", "template")
        self._columns, self._template = _checked_columns(columns), template or None
        self._shots = whole_number(shots or 0, "shots", 0, 1000)
        self._limit = None if limit is None else whole_number(limit, "limit", 1, maxsize // 2)

    def cases(self, rows: Iterable[Row]) -> list[Case]:
        wanted = islice(rows, self._limit and self._shots + self._limit)
        cases = [self._case(where, item) for where, item in wanted]
        if not cases[self._shots :]:
            after = f" after the {self._shots} that are examples" if cases else ""
            raise PlaygroundError(f"It has no prompts{after}.", "prompts")
        return _after_examples(cases[: self._shots], cases[self._shots :]) if self._shots else cases

    def known(self, names: Sequence[str]) -> int:
        """How many of a header's names would be used, or 0 if it would give no prompt."""
        found, plain = self._find(names), set(map(_plain, names))
        in_template = plain & {_plain(match["name"] or match["double"]) for match in self._template_fields()}
        gives_prompt = found.keys() & {"prompt", "canvas"} or in_template
        return len({*map(_plain, found.values()), *in_template}) if gives_prompt else 0

    def _template_fields(self) -> Iterable[re.Match[str]]:
        return _FIELD.finditer(self._template or "")

    def _find(self, names: Iterable[str]) -> dict[str, str]:
        """For each field, the name that it has among these."""
        spelt: dict[str, list[str]] = {}
        for name in names:
            spelt.setdefault(_plain(name), []).append(name)
        found, chosen = {}, {_plain(name) for name in self._columns.values()}
        for field, usual in _NAMES.items():
            asked = self._columns.get(field)
            spellings = [name for name in usual if name not in chosen] if asked is None else [_plain(asked)]
            if name := next((spelling for spelling in spellings if spelling in spelt), ""):
                if spelt[name][1:]:
                    raise PlaygroundError(f"Two columns are named {name}. Rename or remove one.", "prompts")
                found[field] = spelt[name][0]
        return found

    def _case(self, where: str, item: Any) -> Case:
        row = {"prompt": item} if isinstance(item, str) or _is_conversation(item) else item
        if not isinstance(row, Mapping):
            message = f"{where} must be text, or an object with a prompt; got {item!r:.80}."
            raise PlaygroundError(message, "prompts")
        row = {str(name): value for name, value in row.items()}
        if isinstance(asked_as := row.get("question"), Mapping) and "stem" in asked_as:  # as in ARC
            row |= {"question": asked_as["stem"], "choices": asked_as.get("choices")}
        if "choices" not in row and (by_letter := _lettered_columns(row)):
            row["choices"] = by_letter
        found, listed = self._find(row), f"Its columns are {', '.join(row):.200}"
        for field, asked in self._columns.items():
            if asked and field not in found:
                raise PlaygroundError(f"{where} has no column named {asked}. {listed}.", "columns")
        values = {field: row[name] for field, name in found.items()}
        prompt, reply = _prompt(row, found.get("prompt"), where)
        answer = (
            reply if "expected" not in values and "expected" not in self._columns else values.get("expected")
        )
        if choices := _choices(values.get("choices")):
            answer, values["choices"] = _letter(answer, choices, where), _lettered(choices)
        if self._template:
            by_name = values | row | ({"choices": values["choices"]} if choices else {})
            prompt = self._filled(prompt, by_name, where, listed)
        elif values.get("choices") and isinstance(values["choices"], str) and isinstance(prompt, str):
            prompt = _valid(f"{prompt}\n{values['choices']}")
        if not isinstance(canvas := values.get("canvas") or "", str):
            raise PlaygroundError(f"{where}: a canvas must be text; got {canvas!r:.80}.", "prompts")
        case = Case(prompt, _valid(canvas) if canvas.strip() else None, expected_answers(answer, where))
        if not case.text.strip():
            cure = (
                "" if "prompt" in found else f" {listed}: say which is the prompt, with columns or template."
            )
            raise PlaygroundError(f"{where} has no prompt or canvas.{cure}", "prompts")
        return case

    def _filled(self, prompt: str | Messages, row: dict[str, Any], where: str, listed: str) -> str | Messages:
        """In a conversation, the template shapes the last turn."""
        if not isinstance(prompt, str):
            last = self._filled(prompt[-1]["content"], row, where, listed)
            return [*prompt[:-1], prompt[-1] | {"content": str(last)}]
        values = {_plain(name): value for name, value in row.items()} | ({"prompt": prompt} if prompt else {})
        used = []

        def fill(match: re.Match[str]) -> str:
            name, before = match["name"] or match["double"], match["latex"] or ""
            if _plain(name) in values and name.strip():
                used.append(value := values[_plain(name)])
                return before + ("" if value is None else str(value))
            if match["name"] and match["latex"] is None and name[0].isalpha():
                raise PlaygroundError(f"The template's {{{name}}} is not in {where}. {listed}.", "template")
            return f"{before}{{{name}}}"

        text = _FIELD.sub(fill, self._template or "")
        if not used:
            raise PlaygroundError(f"The template names no column, as {{prompt}} would. {listed}.", "template")
        return _valid(text)


def expected_answers(value: Any, where: str) -> tuple[str, ...]:
    if isinstance(value, Mapping) and "text" in value:  # as in SQuAD
        value = value["text"]
    answers = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(answer, str | int | float) for answer in answers):
        message = f"{where}: expected must be text, a number or a list of them; got {value!r:.80}."
        raise PlaygroundError(message, "expected")
    return tuple(filter(None, (_valid(str(answer)).strip() for answer in answers)))


def _checked_columns(columns: Any) -> dict[str, str]:
    """An empty name means that there is no such column."""
    columns = read_assignments(columns.splitlines()) if isinstance(columns, str) else columns or {}
    if not isinstance(columns, Mapping) or not all(
        field in _NAMES and isinstance(name, str | None) for field, name in columns.items()
    ):
        accepted = f"maps {', '.join(_NAMES)} to the file's own names, such as prompt=Puzzle"
        raise PlaygroundError(f"columns {accepted}; got {columns!r:.80}.", "columns")
    return {field: name or "" for field, name in columns.items()}


def _prompt(row: Mapping[str, Any], column: str | None, where: str) -> tuple[str | Messages, str | None]:
    """The prompt, and the reply with which a conversation ends."""
    value = None if column is None else row[column]
    if _is_conversation(value):
        messages = [_message(turn, where) for turn in value]
        replied = messages[1:] and messages[-1]["role"] == "assistant"
        return (messages[:-1], messages[-1]["content"]) if replied else (messages, None)
    if _plain(column or "") == "turns" and isinstance(value, list) and value:
        value = value[0]  # the later turns follow from answers that are not in the file
    if not isinstance(value, str | None):
        raise PlaygroundError(f"{where}: a prompt must be text; got {value!r:.80}.", "prompts")
    if value and _plain(column or "") == "instruction":
        material = (text for name, text in row.items() if _plain(name) in ("input", "context"))
        value = "\n\n".join([value, *(str(text) for text in material if text)])
    if value and _plain(column or "") == "question":
        passages = (text for name, text in row.items() if _plain(name) in _PASSAGES and isinstance(text, str))
        value = "\n\n".join([*filter(None, passages), value])
    return _valid(value or ""), None


def _is_conversation(value: Any) -> TypeGuard[list[Mapping[str, Any]]]:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, Mapping) for turn in value)


def _message(turn: Mapping[str, Any], where: str) -> dict[str, str]:
    """As OpenAI or ShareGPT writes it."""
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    if str(role).lower() not in _ROLES or not isinstance(content, str):
        message = f"{where}: a message needs a role (system, user or assistant) and text; got {turn!r:.80}."
        raise PlaygroundError(message, "prompts")
    return {"role": _ROLES[role.lower()], "content": _valid(content)}


def _lettered_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """The columns A, B, C and so on, if another column names one of them as the answer."""
    columns = {letter: row[letter] for letter in takewhile(row.__contains__, ascii_uppercase)}
    answers = [value for name, value in row.items() if _plain(name) in _NAMES["expected"]]
    return columns if len(columns) > 1 and any(str(answer) in columns for answer in answers) else {}


def _choices(value: Any) -> list[tuple[str, str]]:
    """The label and text of each, in the layouts that data sets use."""
    if isinstance(value, str):  # a table's cell may hold the list as JSON
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    pairs: Iterable[tuple[Any, Any]]
    match value:
        case {"text": list(texts)}:
            labels = value.get("label")
            pairs = zip(labels if isinstance(labels, list) else ascii_uppercase, texts, strict=False)
        case dict():
            pairs = value.items()
        case list() if all(isinstance(choice, Mapping) and "text" in choice for choice in value):
            pairs = ((choice.get("label"), choice["text"]) for choice in value)
        case list() if len(value) <= len(ascii_uppercase):
            pairs = zip(ascii_uppercase, value, strict=False)
        case _:
            pairs = ()
    return [(str(label), _valid(str(text))) for label, text in islice(pairs, len(ascii_uppercase))]


def _lettered(choices: list[tuple[str, str]]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, (_, text) in zip(ascii_uppercase, choices, strict=False))


def _letter(answer: Any, choices: list[tuple[str, str]], where: str) -> Any:
    """A data set gives the right choice by its index from 0, its label or its text."""
    if type(answer) is int and 0 <= answer < len(choices):
        return ascii_uppercase[answer]
    for names in zip(*choices, strict=True):
        if answer is not None and str(answer) in names:
            return ascii_uppercase[names.index(str(answer))]
    if str(answer).isdecimal():
        cure = "Give its letter or its text, or in JSON its index from 0 as a number"
        raise PlaygroundError(
            f"{where}: the answer {answer!r:.80} is none of the choices. {cure}.", "expected"
        )
    return answer


def _after_examples(examples: list[Case], cases: list[Case]) -> list[Case]:
    if not all(case.expected for case in examples) or not all(
        isinstance(case.prompt, str) and case.prompt for case in (*examples, *cases)
    ):
        raise PlaygroundError("shots needs text prompts, and an answer for each example.", "shots")
    solved = "".join(
        f"{case.text}{'' if case.text[-1].isspace() else ' '}{case.expected[0]}\n\n" for case in examples
    )
    return [replace(case, prompt=f"{solved}{case.prompt}") for case in cases]


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def _valid(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()
