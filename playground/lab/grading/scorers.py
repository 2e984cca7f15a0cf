"""The ways to compare a text with an expected answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.lab.cases import expected_answers
from playground.lab.evaluation import mentions, plain
from playground.lab.grading import answers
from playground.lab.grading.mathematics import CHECKER

Scorer = str | Callable[[str, tuple[str, ...]], float]

_NUMBER = re.compile(r"[-+\u2212]?[$€£]?-?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?%?")
_FORMULA = re.compile(r"(?=.*[-+*/^=(\[])(?!.*[a-zA-Z]{3})[-+*/^=<>()\[\], .\da-zA-Z]*[)\]\da-zA-Z]")
_DATE_OR_CODE = re.compile(r"\d+(?:-\d+)+|\d+/\d+/\d+|.*[A-Z].*|.*=.*=.*")
# math-verify takes the number after this word, even in "convert the answer to weeks: 28 / 7 = 4".
_PASSING_MENTION = re.compile(
    r"(?<!final )answer(?=,| (?:as|by|from|in|into|to) )(?![^\d:]*\b(?:is|was|be)\b)", re.IGNORECASE
)


class Grade(NamedTuple):
    quality: float  # from 0 to 1
    answer: str | None = None  # as it was read from the text


def grade(text: str, expected: str | float | Sequence[str | float], scorer: Scorer = "auto") -> bool:
    """Whether the text is right. `expected` is one answer, or several of which any will do.

    `scorer` is auto, math, choice, exact, contains, or a function of the text and the tuple of answers.
    """
    if not isinstance(text, str):
        raise PlaygroundError(f"text must be text; got {text!r:.80}.", "text")
    wanted, scorer = expected_answers(expected, "The text"), check_scorer(scorer)
    if not (wanted or callable(scorer)):
        raise PlaygroundError("There is no expected answer to compare the text with.", "expected")
    return mark(text, wanted, scorer).quality == 1


def check_scorer(scorer: Any) -> Scorer:
    if scorer is None:
        return "auto"
    if not (callable(scorer) or (isinstance(scorer, str) and scorer in SCORERS)):
        accepted = f"one of {', '.join(SCORERS)} or, in Python, a function"
        raise PlaygroundError(f"scorer must be {accepted}; got {scorer!r:.80}.", "scorer")
    checked: Scorer = scorer
    return checked


def mark(text: str, expected: tuple[str, ...], scorer: Scorer) -> Grade:
    if isinstance(scorer, str):
        return max((SCORERS[scorer](text, answers.final(one)) for one in expected), key=lambda g: g.quality)
    try:
        quality = float(scorer(text, expected))
    except Exception as error:
        raise PlaygroundError(f"The scorer failed with {error!r:.200}.", "scorer") from error
    if not 0 <= quality <= 1:
        raise PlaygroundError(f"A scorer gives true, false or a number from 0 to 1; got {quality}.", "scorer")
    return Grade(quality)


def _auto(text: str, expected: str) -> Grade:
    """The form of the expected answer says what kind of question it was."""
    if re.fullmatch(r"[A-J]|\([A-J]\)", expected):
        return _choice(text, expected)
    if expected.lower() in ("yes", "no", "true", "false"):
        return _verdict(text, expected)
    is_latex = (
        re.search(r"\\[a-zA-Z$%{]|^\$.+\$$", expected) and len(re.findall(r" [a-z]{3,} ", expected)) < 2
    )
    is_formula = _FORMULA.fullmatch(expected) and not _DATE_OR_CODE.fullmatch(expected)
    if "\n" not in expected and (_NUMBER.fullmatch(expected) or is_latex or is_formula):
        return _math(text, expected)
    return _contains(answers.without_latex(answers.marked(text) or text), expected)


def _math(text: str, expected: str) -> Grade:
    if plain(text) == plain(expected):
        return Grade(1.0, text.strip())
    text = text.replace("\u2212", "-")
    set_apart, said = answers.marked(text), answers.stated(text)
    readings = [reading for part in (set_apart, said) if part for reading in _readings(part)]
    wanted = [f"${expected.strip('$')}$".replace("\u2212", "-"), expected]
    boxed = [text] if "\\boxed" in text else []  # math-verify also joins several boxes into one answer
    whole = text if said else _PASSING_MENTION.sub("result", text)
    right, answer = CHECKER.compare([*boxed, *readings, *_readings(whole)], wanted)
    return Grade(float(right), answer)


def _readings(part: str) -> list[str]:
    """math-verify finds LaTeX only between delimiters, which a bare formula lacks."""
    bare = part.strip().rstrip(".")
    has_words = re.search(r"(?<![\\a-zA-Z{])[a-zA-Z]{2}|[$\n]|\\[(\[]", bare)
    return [part] if has_words or _NUMBER.fullmatch(bare) else [f"${bare}$", part]


def _choice(text: str, expected: str) -> Grade:
    letter = answers.choice(text)
    return Grade(float(letter == expected.strip("(). ").upper()), letter)


def _verdict(text: str, expected: str) -> Grade:
    said = answers.verdict(text)
    return Grade(float(said == answers.verdict(expected)), None if said is None else "yes" if said else "no")


def _exact(text: str, expected: str) -> Grade:
    """Ignoring letter case, spacing and a closing full stop."""
    return Grade(float(plain(text).removesuffix(".") == plain(expected).removesuffix(".")), text.strip())


def _contains(text: str, expected: str) -> Grade:
    return Grade(1.0, expected) if mentions(text, expected) else Grade(0.0)


SCORERS = {"auto": _auto, "math": _math, "choice": _choice, "exact": _exact, "contains": _contains}
