"""Finding the final answer in a worked solution, whether a model or a data set wrote it."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox) *\{")
# GSM8K ends with "#### 18" or "A: 18". A Markdown heading also begins with ####, but not with a number.
_LAST_LINE = re.compile(r"(?:#### *(?=[-$\\(.\d])|^A: *)(.+)\s*\Z", re.MULTILINE)
_HASHES = re.compile(r"#### *([-$]*\d[\d,./]*) *$", re.MULTILINE)
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)+?)</answer>", re.DOTALL)
_STATED = re.compile(r"\banswer(?: is|[*_ ]*:)[:*_\s]*(.+?)(?=\.\s|\n|\Z)", re.IGNORECASE)
# In "the answer is 18 dollars for 7 days", the later number only explains.
_COUNTED = re.compile(r"answer is[:*_\s]*(-?\$?\d[\d,.]*)[*_]* [a-z]{3}[^=]*\Z", re.IGNORECASE)
_WORDS = re.compile(r"\\(?:text|textbf|mathrm) *\{([^{}]*)\}")

_LETTER = r"(?<![\w'\u2019.-])([A-J])(?![\w'\u2019-]|\.\w)"
# "A" and "I" are also words, so before another word they are not choices.
_CHOICE = re.compile(rf"(?!A +(?!is\b|because\b)[a-z]|I +[a-z]){_LETTER}")
_OPENING_CHOICE = re.compile(r"[\s*]*\(?([A-Ja-j])(?:[.):](?!\w)|[\s*]*\Z)")
_VERDICT = re.compile(r"\b(?P<negation>not +)?(?:(?P<yes>yes|true)|no|false)\b", re.IGNORECASE)


def marked(text: str) -> str | None:
    """The last answer that is set apart: in \\boxed{}, in <answer> tags, or after ####."""
    if boxes := list(_BOX.finditer(text)):
        depth, start = 1, boxes[-1].end()
        for brace in re.compile(r"(?<!\\)[{}]").finditer(text, start):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                return text[start : brace.start()].strip() or None
    found = _TAGGED.findall(text) or _HASHES.findall(text)
    return found[-1].strip() if found else None


def stated(text: str) -> str | None:
    """What follows the last "the answer is", to the end of its sentence."""
    found = list(_STATED.finditer(text))
    if not found:
        return None
    return (_COUNTED.match(found[-1][0]) or found[-1])[1].strip(" .*_") or None


def final(expected: str) -> str:
    """A data set's answer without the working before it."""
    last_line = _LAST_LINE.search(expected) if "\n" in expected or "####" in expected else None
    return without_latex((last_line[1].strip() if last_line else marked(expected)) or expected)


def without_latex(answer: str) -> str:
    """\\text{Evelyn} is Evelyn."""
    words = _WORDS.fullmatch(answer.strip("$ "))
    return words[1].strip() if words else answer


def verdict(text: str) -> bool | None:
    """Whether it says yes or true. Its final answer decides, else its first word, else its last verdict."""
    for part in filter(None, (marked(text), stated(text))):
        if found := _VERDICT.search(part):
            return _affirms(found)
    found = _VERDICT.match(text.lstrip(" \n*")) or next(reversed(list(_VERDICT.finditer(text))), None)
    return _affirms(found) if found else None


def _affirms(verdict: re.Match[str]) -> bool:
    return bool(verdict["yes"]) != bool(verdict["negation"])


def choice(text: str) -> str | None:
    """The letter that a text settles on. One that only lists several has chosen none."""
    for part in filter(None, (marked(text), stated(text))):
        part = without_latex(part)
        if found := _OPENING_CHOICE.match(part) or _CHOICE.search(part):
            return found[1].upper()
    letters = set(_CHOICE.findall(text))
    listing = len(re.findall(r"^\W*[A-J][.)] ", text, re.MULTILINE)) > 1
    if (opening := _OPENING_CHOICE.match(text)) and not listing:
        return opening[1].upper()
    return letters.pop() if len(letters) == 1 else None
