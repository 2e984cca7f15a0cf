"""From the rows of a data set, under its own column names, to prompts and their expected answers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from sys import maxsize
from typing import Any, NamedTuple, TypeGuard

from playground.errors import PlaygroundError
from playground.lab import choices
from playground.lab.literals import literal
from playground.settings.assignments import read_assignments
from playground.settings.description import whole_number

Conversation = list[dict[str, str]]
Row = tuple[str, Any]  # its place in the file, such as "Line 3", and its text or mapping

# Where a row has several names for one field, the first here wins.
_NAMES = {
    "prompt": (
        *("prompt", "prompts", "question", "questions", "problem", "instruction", "query", "puzzle"),
        *("messages", "conversation", "conversations", "turns", "input", "inputs", "caption", "text"),
        *("question stem", "ctx", "goal", "sentence", "问题", "题目"),
    ),
    "canvas": ("canvas",),
    "expected": (
        *("expected", "expected answer", "expected answers", "expected output", "answer", "answers"),
        *("final answer", "answerkey", "answer key", "target", "targets", "ground truth", "gold"),
        *("solution", "output", "completion", "correct answer", "gold answer", "golden", "答案"),
    ),
    "choices": ("choices", "options", "endings", "mc1 targets", "target scores"),
}
# Beside choices, these name the right one. Elsewhere they may be a category or a verdict on a model.
_RIGHT_CHOICE = (
    "label",
    "correct",
    "correct option",
    "correct answer num",
    "answer index",
    "answer idx",
    "cop",
)
_LIKE_AN_ANSWER = re.compile(
    r"answer|label|correct|gold|solution|target|reference|truth|expect|result|output|response|\bans\b|答"
)
_ROWS_TO_TELL_NUMBERS_BY = 1000
_PASSAGES = ("context", "passage", "body", "article")  # what a question is about
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
# A column's name in single or double braces. After LaTeX, as in \frac{a}{b}, an unknown name is left as text.
_FIELD = re.compile(
    r"(?P<latex>\\[a-zA-Z]{2,}|[\^_]|(?<=\}))?(?:\{\{ *(?P<double>[\w -]*?) *\}\}|\{(?P<name>[\w -]+)\})"
)


@dataclass(frozen=True, slots=True)
class Case:
    """One prompt of a sweep."""

    prompt: str | Conversation = ""
    canvas: str | None = None
    expected: tuple[str, ...] = ()  # any one of these is right
    stop: str | None = field(default=None, compare=False)  # after solved examples, how another would begin

    @property
    def text(self) -> str:
        """All that the model is given, for showing."""
        turns = [self.prompt] if isinstance(self.prompt, str) else [turn["content"] for turn in self.prompt]
        return "\n".join(filter(None, (*turns, self.canvas)))


class _Parsed(NamedTuple):
    case: Case
    question: choices.Answered | None  # with choices, the expected letter waits for the other rows
    unused: list[str]  # the names of columns that hold something


class CaseReader:
    """Which columns hold what, how they become a prompt, and how many rows are wanted.

    `for_chat` labels solved examples that have no template, since a blank line does not end a chat's answer.
    """

    def __init__(
        self,
        columns: Any = None,
        template: Any = None,
        shots: Any = None,
        limit: Any = None,
        for_chat: bool = False,
    ) -> None:
        if not isinstance(template, str | None):
            raise PlaygroundError(f"template must be text; got {template!r:.80}.", "template")
        self._columns, self._template = _checked_columns(columns), template or None
        self._shots = whole_number(shots or 0, "shots", 0, 1000)
        self._limit = None if limit is None else whole_number(limit, "limit", 1, maxsize // 2)
        self._for_chat = for_chat
        self.warnings: list[str] = []
        self.unused: list[str] = []  # where no answer was found, the columns that were not read

    def cases(self, rows: Iterable[Row]) -> list[Case]:
        rows = iter(rows)
        parsed = [self._parse(*row) for row in islice(rows, self._limit and self._shots + self._limit)]
        if not parsed[self._shots :]:
            after = f" after the {self._shots} that are examples" if parsed else ""
            raise PlaygroundError(f"It has no prompts{after}.", "prompts")
        questions = [one.question for one in parsed if one.question]
        with suppress(PlaygroundError):  # a fault past the limit does not matter
            for row in islice(rows, _ROWS_TO_TELL_NUMBERS_BY if questions else 0):
                questions += filter(None, [self._parse(*row).question])
        letters = iter(choices.right_letters(questions))
        cases = [
            replace(case, expected=expected_answers(next(letters), asked.where)) if asked else case
            for case, asked, _ in parsed
        ]
        if "expected" not in self._columns and not any(case.expected for case in cases):
            self.unused = list(dict.fromkeys(name for one in parsed for name in one.unused))
        return self._after_examples(cases[: self._shots], cases[self._shots :]) if self._shots else cases

    @property
    def missed_answers(self) -> str | None:
        """A warning, if the rows gave no answers but have a column that looks like them."""
        if not (names := [name for name in self.unused if _LIKE_AN_ANSWER.search(_plain(name))]):
            return None
        return (
            f"No expected answers were found, but the column {' or '.join(names):.200} may hold them. "
            f"To score by it, set columns to expected={names[0]:.80}."
        )

    def known(self, names: Sequence[str]) -> int:
        """How many of a header's names would be used, or 0 if it would give no prompt."""
        found, plain = self._find(names), set(map(_plain, names))
        in_template = plain & {_plain(match["name"] or match["double"]) for match in self._template_fields()}
        gives_prompt = found.keys() & {"prompt", "canvas"} or in_template
        return len({*map(_plain, found.values()), *in_template}) if gives_prompt else 0

    def _template_fields(self) -> Iterable[re.Match[str]]:
        return _FIELD.finditer(self._template or "")

    def _find(self, names: Iterable[str]) -> dict[str, str]:
        """For each part of a case, the name that it has among these."""
        spelt: dict[str, list[str]] = {}
        for name in names:
            spelt.setdefault(_plain(name), []).append(name)
        found, chosen = {}, {_plain(name) for name in self._columns.values()}
        for part, usual in _NAMES.items():
            asked = self._columns.get(part)
            spellings = [name for name in usual if name not in chosen] if asked is None else [_plain(asked)]
            if name := next((spelling for spelling in spellings if spelling in spelt), ""):
                if spelt[name][1:]:
                    raise PlaygroundError(f"Two columns are named {name}. Rename or remove one.", "prompts")
                found[part] = spelt[name][0]
        return found

    def _parse(self, where: str, item: Any) -> _Parsed:
        row = {"prompt": item} if isinstance(item, str) or _is_conversation(item) else item
        if not isinstance(row, Mapping):
            message = f"{where} must be text, or an object with a prompt; got {item!r:.80}."
            raise PlaygroundError(message, "prompts")
        row = {str(name): value for name, value in row.items()}
        if isinstance(asked_as := row.get("question"), Mapping) and "stem" in asked_as:  # as in ARC
            row |= {"question": asked_as["stem"], "choices": asked_as.get("choices")}
        found, listed = self._find(row), f"Its columns are {', '.join(row):.200}"
        for part, asked in self._columns.items():
            if asked and part not in found:
                raise PlaygroundError(f"{where} has no column named {asked}. {listed}.", "columns")
        values = {part: row[name] for part, name in found.items()}
        prompt, reply = _prompt(row, found.get("prompt"), where)
        answer = reply if "expected" not in {*values, *self._columns} else values.get("expected")
        if _plain(found.get("expected", "")) in ("answers", "targets", "expected answers"):
            answer = literal(answer)
        options, answer = self._options(row, found, answer)
        if options:
            values["choices"] = options.listing
        if self._template:
            by_name = values | row | ({found.get("choices", "choices"): options.listing} if options else {})
            prompt = self._filled(prompt, by_name, where, listed)
        elif values.get("choices") and isinstance(values["choices"], str) and isinstance(prompt, str):
            prompt = _valid(f"{prompt}\n{values['choices']}")
        if not isinstance(canvas := values.get("canvas") or "", str):
            raise PlaygroundError(f"{where}: a canvas must be text; got {canvas!r:.80}.", "prompts")
        expected = () if options else expected_answers(answer, where)
        case = Case(prompt, _valid(canvas) if canvas.strip() else None, expected)
        if not case.text.strip():
            cure = (
                "" if "prompt" in found else f" {listed}: say which is the prompt, with columns or template."
            )
            raise PlaygroundError(f"{where} has no prompt or canvas.{cure}", "prompts")
        unused = [
            name for name, value in row.items() if name not in found.values() and value not in (None, "")
        ]
        return _Parsed(case, options and choices.Answered(where, options, answer), unused)

    def _options(
        self, row: dict[str, Any], found: dict[str, str], answer: Any
    ) -> tuple[choices.Options | None, Any]:
        """The row's choices, if it has any, and its answer."""
        named, right = {_plain(name): value for name, value in row.items()}, answer
        if answer in (None, "") and "expected" not in self._columns:
            right = next((named[name] for name in _RIGHT_CHOICE if named.get(name) not in (None, "")), None)
            if isinstance(right := literal(right), list) and all(isinstance(one, str) for one in right):
                right = " ".join(right)  # as in AGIEval, where several options are right together
        if column := found.get("choices"):
            options = choices.in_one_column(_plain(column), row[column])
            is_listed = (
                isinstance(row[column], str) and row[column] and isinstance(right, str) and right.isalpha()
            )
        else:
            options = None if "choices" in self._columns else choices.in_several_columns(named, right)
            is_listed = False
        if options and self._columns.get("expected") == "":
            options = options._replace(right=None)
        return options, right if options or is_listed else answer

    def _after_examples(self, examples: list[Case], cases: list[Case]) -> list[Case]:
        if not all(case.expected for case in examples) or not all(
            isinstance(case.prompt, str) and case.prompt for case in (*examples, *cases)
        ):
            raise PlaygroundError("shots needs text prompts, and an answer for each example.", "shots")
        opening = self._opening([case.text for case in (*examples, *cases)])
        if self._for_chat and not (opening or self._template):
            opening = "Question:"
            examples, cases = (
                [replace(case, prompt=f"Question: {case.prompt}\nAnswer:") for case in group]
                for group in (examples, cases)
            )
        # With no opening to know the next question by, the gap must be wider than any within an answer.
        gap = "\n\n" if opening or not any("\n\n" in case.expected[0] for case in examples) else "\n\n\n"
        solved = "".join(
            f"{case.text}{'' if case.text[-1].isspace() else ' '}{case.expected[0]}{gap}" for case in examples
        )
        stop = f"\n{opening}" if opening else gap
        return [replace(case, prompt=f"{solved}{case.prompt}", stop=stop) for case in cases]

    def _opening(self, prompts: list[str]) -> str:
        """The words with which every prompt begins: the template's own, or a label such as "Q:"."""
        label = re.match(r"[^\n:\uff1a]{1,20}[:\uff1a]", prompts[0])
        if label and all(prompt.startswith(label[0]) for prompt in prompts):
            return label[0]
        return re.split(r"[{\n]", (self._template or "").lstrip())[0][:40].strip()

    def _filled(
        self, prompt: str | Conversation, row: dict[str, Any], where: str, listed: str
    ) -> str | Conversation:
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
        part in _NAMES and isinstance(name, str | None) for part, name in columns.items()
    ):
        accepted = f"maps {', '.join(_NAMES)} to the file's own names, such as prompt=Puzzle"
        raise PlaygroundError(f"columns {accepted}; got {columns!r:.80}.", "columns")
    return {part: name or "" for part, name in columns.items()}


def _prompt(row: Mapping[str, Any], column: str | None, where: str) -> tuple[str | Conversation, str | None]:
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


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def _valid(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()
