"""Whether two answers are equal as mathematics.

A model may write 9^9^9^9. math-verify's own timeouts need the main thread, which a server's sweep does not
have, so it runs in a process that ends itself when an answer takes too long.
"""

import atexit
import json
import re
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from threading import Lock

from playground.errors import PlaygroundError
from playground.lab.grading import answers

TOO_SLOW = "(too long to check)"

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?"
_NUMBER = re.compile(rf"[-+]?[$€£]?-?{_DIGITS}%?")
_SCIENTIFIC = re.compile(
    r"(?<![\w.^/])(\d{1,20}(?:\.\d{0,20})?)(?:[eE]([-+]?\d{1,3})"
    r"| ?(?:\\times|\\cdot|[x*\u00d7\u00b7]) ?10(?:(?:\^|\*\*) ?(?:[{(] ?([-+]?\d{1,3}) ?[})]|([-+]?\d{1,3}))"
    r"|(⁻?[⁰¹²³⁴-⁹]{1,3})))(?!\.?\d)"
)
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
# A dollar sign before a number is a price, unless another closes what looks like a formula.
_DOLLARS = re.compile(
    r"\\\$|\$\$|\$(?! ?\.?\d)[^$\n]*+\$"
    r"|\$(?:(?=[^$\n\\]*+\\)|(?![^$\n]*? [a-zA-Z]{2,} ))[^$\n]*+\$(?! ?\.?\d)|(?P<price>\$)(?= ?\.?\d)"
)
# math-verify misses a number that stands alone in brackets, as in "the total ($18)".
_IN_BRACKETS = re.compile(rf"(?<=[a-zA-Z] )\((\${_DIGITS}|{_DIGITS}(?=\)\.?\Z))\)")
_DENIED = re.compile(
    rf"(?:(?:\b(?:is|was|be)|,) not|\b(?:is|was)n['\u2019]t|不是) \$?-?{_DIGITS}(?=[.,;]|\Z| but\b)",
    re.IGNORECASE,
)
_EITHER = re.compile(rf"(?:either )?\$?(-?{_DIGITS}),? (?:or|或者?) (?:maybe )?\$?(-?{_DIGITS})")
# In "the answer is 18 dollars for 7 days", the later number only explains.
_COUNTED = re.compile(r"(-?\$?\d[\d,.]*+)[*_]* (?:[a-z]{3}|[^\W\x00-\xff])[^=]*")
# math-verify takes the number after this word, even in "convert the answer to weeks: 28 / 7 = 4".
_PASSING_MENTION = re.compile(
    r"(?<!final )answer(?=,| (?:as|by|from|in|into|to) )(?![^\d:]{0,200}\b(?:is|was|be)\b)"
    r"|answer(?=(?:ed|ing)\b.{0,300}\n.)",
    re.IGNORECASE,
)


def is_number(answer: str) -> bool:
    return _NUMBER.fullmatch(_in_digits(answers.spaced(answer))) is not None


def compare(text: str, expected: str) -> tuple[bool, str | None]:
    """Whether the text's final answer equals the expected one, and what that answer is."""
    text, expected = answers.spaced(text), answers.spaced(expected)
    if (set_apart := answers.marked(text)) == expected:
        return True, set_apart
    if is_number(bare := expected.strip("$")):
        text, expected = _DENIED.sub(" ", _in_digits(text)), _in_digits(bare)
        either = _EITHER.fullmatch(answers.marked(text) or answers.stated(text) or text.strip(" .\n"))
        if either and either[1] != either[2]:
            return False, either[0]
        text = _IN_BRACKETS.sub(r"\1", text)
    text = _DOLLARS.sub(lambda found: "" if found["price"] else found[0], text)
    set_apart, said = answers.marked(text), answers.stated(text)
    if said and (counted := _COUNTED.fullmatch(said)) and not answers.is_headed(text):
        said = counted[1].rstrip(".,")
    readings = [reading for part in (set_apart, said) if part for reading in _readings(part)]
    boxed = [text] if "\\boxed" in text else []  # math-verify also joins several boxes into one answer
    whole = text if said else _PASSING_MENTION.sub("result", text)
    return CHECKER.compare([*boxed, *readings, *_readings(whole)], [f"${expected.strip('$')}$", expected])


def _in_digits(text: str) -> str:
    """math-verify takes the e in 2.7e9 for Euler's number, and in prose it reads 2.7 x 10^9 in pieces."""

    def written_out(number: re.Match[str]) -> str:
        exponent = next(filter(None, number.groups()[1:])).translate(_SUPERSCRIPTS)
        return format(Decimal(f"{number[1]}e{exponent}"), "f")

    return _SCIENTIFIC.sub(written_out, text)


def _readings(part: str) -> list[str]:
    """math-verify finds LaTeX only between delimiters, which a bare formula lacks."""
    bare = part.strip().rstrip(".")
    has_words = re.search(r"(?<![\\a-zA-Z{])[a-zA-Z]{2}|[$\n\u0400-\u1fff\u3040-\ud7af]|\\[(\[]", bare)
    return [part] if has_words or _NUMBER.fullmatch(bare) else [f"${bare}$", part]


class Checker:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._one_at_a_time = seconds, Lock()
        self._worker: subprocess.Popen[str] | None = None

    def compare(self, texts: list[str], expected: list[str]) -> tuple[bool, str | None]:
        """Whether they agree, and the answer that was read. Of each list, the first that parses counts."""
        with self._one_at_a_time:
            reply = ""
            try:
                worker = self._running()
                assert worker.stdin and worker.stdout
                print(json.dumps([texts, expected]), file=worker.stdin, flush=True)
                reply = worker.stdout.readline()
            finally:
                if not reply:  # after an interrupt too, or the next answer would get this one's reply
                    self.close()
        right, answer = json.loads(reply) if reply else (False, TOO_SLOW)
        return right, answer

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(OSError), worker:
                worker.kill()

    def _running(self) -> "subprocess.Popen[str]":
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            program = [
                sys.executable,
                "-P",
                str(Path(__file__).with_name("math_worker.py")),
                str(self._seconds),
            ]
            self._worker = subprocess.Popen(
                program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
            if not (self._worker.stdout and self._worker.stdout.readline()):
                raise PlaygroundError("math-verify did not start. Install it with: pip install math-verify")
        return self._worker


CHECKER = Checker(seconds=10)
atexit.register(CHECKER.close)
