"""Finding the final answer in a worked solution, whether a model or a data set wrote it.

A text may be long and repetitive, so no pattern here may take quadratic time.
"""

import re
from collections import deque

# Scripts that put no space before a number or a letter: Thai to Myanmar, kana, Han and Hangul.
_UNSPACED = r"[\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_SCRIPT_EDGE = re.compile(rf"(?<={_UNSPACED})(?=[!-~])|(?<=[!-~])(?={_UNSPACED})")
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | str.maketrans(
    {"\u3002": ". ", "\uff0c": ", ", "\u3001": ", ", "\u3010": "(", "\u3011": ")", "\u2212": "-"}
)

SHORT = 300  # characters. A longer text is taken for working, whose every word is not an answer.

_BOX = re.compile(r"\\(?:boxed|fbox) *\{")
# GSM8K ends with "#### 18" or "A: 18". A Markdown heading also begins with ####, but not with a number.
_LAST_LINE = re.compile(r"(?:#### *(?=[-$\\(.\d])|^A: *)(.++)\s*+\Z", re.MULTILINE)
_HASHES = re.compile(r"#### *([-$]*\d[\d,./]*) *$", re.MULTILINE)
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)+?)</answer>", re.DOTALL)
_ANNOUNCEMENT = re.compile(
    r"(?:(?<![a-z])(?:answer|(?:correct|right|best) (?:option|choice))(?:[*_]* is\b|s are\b|[*_ ]{0,4}:)"
    r"|(?:答案|正确选项|正確選項)(?:应该|應該|应|應|就)?(?:[是为為选選]| ?[:\uff1a)])"
    r"|[故应應][选選](?![项項择擇])"
    r"|(?:答え|正解)(?:は| ?[:\uff1a])|답(?:은| ?:)"
    r"|\b(?:respuesta es|réponse est|antwort (?:ist|lautet))\b"
    r"|\b\u043e\u0442\u0432\u0435\u0442 ?:)[:\uff1a*_\s]*+",
    re.IGNORECASE,
)
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q|Problem|问题|题目) ?[:\uff1a]")
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Jr|Mt|vs))(?<!\bMrs)(?<!\b[ap]\.m)\.[*_]{0,3}\s|[\n\u3002]|\Z"
)
_WORDS = re.compile(r"\\(?:text|textbf|mathrm|mathbf) *\{([^{}]*)\}")
_WITH_UNIT = re.compile(r"([-$]*\d[\d,./]*%?) +\([^\W\d][^()\d]*\)")  # as in ASDiv: 9 (apples)
_VERDICT = re.compile(r"\b(?P<negation>not +)?(?:(?P<yes>yes|true)|no|false)\b", re.IGNORECASE)
_EITHER_VERDICT = re.compile(r"\b(?:yes|true|no|false)(?: or |/)(?:yes|true|no|false)\b", re.IGNORECASE)


def spaced(text: str) -> str:
    """With Western punctuation, and a space wherever Chinese, Japanese or Korean touches other text."""
    return text if text.isascii() else _SCRIPT_EDGE.sub(" ", text.translate(_FULL_WIDTH))


def own_part(text: str) -> str:
    """Without any question that the model invented after giving its answer."""
    given = [found.end() for mark in (_ANNOUNCEMENT, _BOX, _HASHES) if (found := mark.search(text))]
    invented = _NEXT_QUESTION.search(text, min(given)) if given else None
    return text[: invented.start()] if invented else text


def marked(text: str) -> str | None:
    """The last answer that is set apart: in \\boxed{}, in <answer> tags, or after ####."""
    if boxes := list(_BOX.finditer(text)):
        depth, start = 1, boxes[-1].end()
        for brace in re.compile(r"(?<!\\)[{}]").finditer(text, start):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                return text[start : brace.start()].strip() or None
    found = _TAGGED.findall(text) or _HASHES.findall(text)
    return found[-1].strip() if found else None


def announced(text: str) -> list[str]:
    """All that follows each "the answer is", the last one first. Only the last few are given."""
    last = deque((found.end() for found in _ANNOUNCEMENT.finditer(text) if found.end() < len(text)), 8)
    return [text[start:] for start in reversed(last)]


def is_headed(text: str) -> bool:
    """Whether its last statement is "Answer:", which may head a whole explanation."""
    return any(text[: -len(rest)].rstrip("*_ \n").lower().endswith("answer:") for rest in announced(text)[:1])


def sentence(text: str) -> str:
    """The first one, without its full stop."""
    end = _SENTENCE_END.search(text)
    assert end
    return text[: end.start()].rstrip(" .*_")


def stated(text: str) -> str | None:
    """What follows the last "the answer is", to the end of its sentence."""
    return next(map(sentence, announced(text)), None) or None


def final(expected: str) -> str:
    """A data set's answer, without the working before it or a unit in brackets after it."""
    last_line = _LAST_LINE.search(expected) if "\n" in expected or "####" in expected else None
    answer = without_latex((last_line[1].strip() if last_line else marked(expected)) or expected)
    return counted[1] if (counted := _WITH_UNIT.fullmatch(answer)) else answer


def without_latex(answer: str) -> str:
    """\\text{Evelyn} is Evelyn."""
    words = _WORDS.fullmatch(answer.strip("$ "))
    return words[1].strip() if words else answer


def verdict(text: str) -> bool | None:
    """Whether it says yes or true. Its final answer decides, else its first word, else its last verdict."""
    text = spaced(text)
    for part in filter(None, (marked(text), stated(text))):
        if found := _VERDICT.search(part):
            return None if _EITHER_VERDICT.search(part) else _affirms(found)
    text = _EITHER_VERDICT.sub("", text)
    found = _VERDICT.match(text.lstrip(" \n*")) or next(reversed(list(_VERDICT.finditer(text))), None)
    if found and found.start() > SHORT and re.fullmatch(r"[^.!\n]* \w+ ?=?", text[found.end() :][-SHORT:]):
        return None  # working that was cut off in the middle of a sentence
    return _affirms(found) if found else None


def _affirms(verdict: re.Match[str]) -> bool:
    return bool(verdict["yes"]) != bool(verdict["negation"])
