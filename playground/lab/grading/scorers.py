"""The ways to compare a text with an expected answer."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.lab.cases import expected_answers
from playground.lab.evaluation import mentions, plain
from playground.lab.grading import answers, letters, mathematics

Scorer = str | Callable[[str, tuple[str, ...]], float]

_LETTERS = re.compile(r"[A-Z]|\([A-Z]\)|[A-J](?:, [A-J])+")
_FORMULA = re.compile(r"(?=.*[-+*/^=(\[])(?!.*[a-zA-Z]{3})[-+*/^=<>()\[\], .\da-zA-Z]*[)\]\da-zA-Z]")
_DATE_OR_CODE = re.compile(r"\d+(?:-\d+)+|\d+/\d+/\d+|.*[A-Z].*|.*=.*=.*")
_BRACKETS = re.compile(r"[][(){}<>\s]+")
_QUANTITY = re.compile(
    r"(-?\d[\d,./]*) ?(?!(?:hundred|thousand|dozen|\w+illion|[ap]m)\b|[万萬亿億千百])[^\W\d]+"
)
_DENIAL = r"(?:\b(?:not|never|neither|nor|rather than|instead of)|n't|不是) ?(?:(?:be|in|an?|the) )?[*\"']*"
_ALTERNATIVE = re.compile(r" or |或")
_FEW_WORDS = 6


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
        text = text if scorer in ("exact", "contains") else answers.own_part(text)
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
    if _LETTERS.fullmatch(expected):
        return _choice(text, expected)
    if re.fullmatch("[a-j]", expected) and (expected == "a" or letters.picked(text)):
        return _choice(text, expected)
    if expected.lower() in ("yes", "no", "true", "false"):
        return _verdict(text, expected)
    if _BRACKETS.fullmatch(expected):
        return _brackets(text, expected)
    is_latex = (
        re.search(r"\\[a-zA-Z$%{]|^\$.+\$$", expected) and len(re.findall(r" [a-z]{3,} ", expected)) < 2
    )
    is_formula = _FORMULA.fullmatch(expected) and not _DATE_OR_CODE.fullmatch(expected)
    if "\n" not in expected and (mathematics.is_number(expected) or is_latex or is_formula):
        return _math(text, expected)
    return _words(text, expected)


def _math(text: str, expected: str) -> Grade:
    if plain(text) == plain(expected):
        return Grade(1.0, text.strip())
    right, answer = mathematics.compare(text, expected)
    return Grade(float(right), answer)


def _choice(text: str, expected: str) -> Grade:
    wanted = sorted(re.findall("[A-Z]", expected.upper()))
    found = letters.picked(text, last=max(["J", *wanted]))
    return Grade(float(bool(found) and found == wanted), ", ".join(found) or None)


def _brackets(text: str, expected: str) -> Grade:
    """A row of brackets must match whole, since part of a wrong row is often the right one."""
    working, _, last_line = text.strip("` \n").rpartition("\n")
    bare = "" if working and re.search(r"\w", last_line) else last_line
    said = answers.marked(text) or answers.stated(text) or bare
    rows = [row.strip() for row in _BRACKETS.findall(re.sub(r"[\\\"'`,]", "", said)) if row.strip()]
    answer = rows[-1] if rows else None
    return Grade(float("".join((answer or "").split()) == "".join(expected.split())), answer)


def _words(text: str, expected: str) -> Grade:
    """The expected words must stand in the final answer, and not be denied or be one guess of two."""
    said = answers.marked(text) or _statement(text)
    answer = said and answers.without_latex(said)
    part, wanted = plain(answer or text), plain(expected).removesuffix(".") or expected
    if _is_sorted_list(expected):
        right = re.findall(r"[^\s,.\"`*]+", part.rpartition(":")[2]) == re.findall(r"[^\s,.]+", wanted)
    elif (quantity := _QUANTITY.fullmatch(expected)) and part.removesuffix(".") == plain(quantity[1]):
        right = True  # the unit goes without saying
    else:
        if not re.match(_DENIAL, wanted):
            part = re.sub(_DENIAL + re.escape(wanted), " ", part)
        wavers = answer and _ALTERNATIVE.search(re.split(r"[,(;]", part)[0].replace(wanted, ""))
        right = mentions(part, wanted) and not wavers
    return Grade(float(right), answer or (expected if right else None))


def _statement(text: str) -> str | None:
    """The final answer in words. After "the answer is not X", it is in what follows."""
    if not (rest := next(iter(answers.announced(text)), None)):
        return None
    first = answers.sentence(rest)
    goes_on = re.match(_DENIAL, first.lower()) or (
        answers.is_headed(text) and len(first.split()) > _FEW_WORDS
    )
    return rest.strip() if goes_on else first


def _is_sorted_list(expected: str) -> bool:
    """As in BBH's word_sorting, where a list with one word more is wrong."""
    words = expected.split()
    return len(words) > 3 and expected.islower() and words == sorted(words)


def _verdict(text: str, expected: str) -> Grade:
    said = answers.verdict(text)
    return Grade(float(said == answers.verdict(expected)), None if said is None else "yes" if said else "no")


def _exact(text: str, expected: str) -> Grade:
    """Ignoring letter case, spacing and a closing full stop."""
    return Grade(float(plain(text).removesuffix(".") == plain(expected).removesuffix(".")), text.strip())


def _contains(text: str, expected: str) -> Grade:
    return Grade(1.0, expected) if mentions(text, expected) else Grade(0.0)


SCORERS = {"auto": _auto, "math": _math, "choice": _choice, "exact": _exact, "contains": _contains}
