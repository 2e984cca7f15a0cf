"""Which options of a multiple-choice question a text picks."""

import re

from playground.lab.grading import answers

_ALONE = r"(?<![\w'\u2019.\\-])([A-Z])(?![\w'\u2019-]|\.\w)"
# "A" and "I" are also words, so before another word they are not choices.
_LETTER = re.compile(rf"(?!A +(?!(?:is|because|since|as|or|and|but)\b)[a-z]|I +(?!is\b)[a-z]){_ALONE}")
_OPENING = re.compile(r"[\s*$\"'\[]*+\(?([A-Za-z])(?:[.):\]](?!\w\.)|[\s*$\"']*+\Z)")
_LISTED = re.compile(r"^[^\w\n]{0,8}[A-J][.)] ", re.MULTILINE)
_NOUN = r"(?:(?:[Oo]ption|[Cc]hoice|选项) )?"
_NAMED = rf"{_NOUN}[(*]{{0,3}}{_ALONE}[)*]{{0,3}}"
_DENIED = re.compile(
    rf"(?:(?:\b(?:[Nn]ot|NOT|[Nn]either|nor|cannot|rather than|instead of)|n['\u2019]t)(?: be)?"
    r"|不是|不选|排除)"
    rf" {_NAMED}(?: or {_NAMED})?"
    rf"|{_NAMED} (?:is (?:wrong|incorrect|not (?:correct|right|the answer))|错误|不正确)"
)
_PRAISED = re.compile(rf"{_NAMED} is (?:the )?(?:correct|right|best|answer)\b")
_OR = r"(?:,? (?:or|and/or|或者?|还是|または|か|또는)(?: maybe| possibly| perhaps)? | ?/ ?)"
_AND = r"(?:,? (?:and|&|和|与|及|と) |, *| )"
_NEXT = re.compile(rf"[)*]{{0,3}}(?:(?P<hedge>{_OR})|{_AND}){_NAMED}")
_LATER_ALTERNATIVE = re.compile(rf"{_OR}{_NOUN}\(([A-Z])\)")
_RUN = re.compile(r"[\s*(]*+((?=[A-J]{2})A?B?C?D?E?F?G?H?I?J?)(?![\w'\u2019-])")  # as in 答案是ABD
_NEW_CLAUSE = re.compile(r" (?!because|since|as\b|are correct|or\b|and\b)[a-z]")
_AS_OPTION = re.compile(
    rf"(?:\b(?:[Oo]ption|[Cc]hoice|is|be|to|with|choose|pick|select):? |选项? |\n)[(*]{{0,3}}{_ALONE}"
)
_LONGEST_STATEMENT = 2000


def picked(text: str, last: str = "J") -> list[str]:
    """The letters that a text settles on, in order. One that lists several, or wavers, has picked none.

    A capital after `last` is an option only where the text clearly gives it as its answer.
    """
    text = _DENIED.sub("(no)", answers.spaced(text))
    for part in filter(None, (answers.marked(text), *map(answers.sentence, answers.announced(text)))):
        if (letters := _stated(answers.without_latex(part)[:_LONGEST_STATEMENT], last)) is not None:
            return letters
    if len(praised := {letter for letter in _PRAISED.findall(text) if letter <= last}) == 1:
        return list(praised)
    opening = answers.sentence(text.strip()[:_LONGEST_STATEMENT])
    only_letters = not re.search(r"[^\WA-Z]", re.sub(_AND, "", opening))
    if (only_letters or _OPENING.match(text)) and len(_LISTED.findall(text)) < 2:
        return _stated(opening, last) or []
    mentioned = {letter for letter in _LETTER.findall(text) if letter <= last}
    if len(text) > answers.SHORT:  # in long working, a lone capital is more often a unit or a symbol
        mentioned &= set(_AS_OPTION.findall(text[-answers.SHORT :])) if len(mentioned) == 1 else set()
    return list(mentioned) if len(mentioned) == 1 else []


def _stated(statement: str, last: str) -> list[str] | None:
    """None if it names no option, and empty if it wavers between several."""
    if run := _RUN.match(statement):
        return list(run[1])
    named = (found for found in _LETTER.finditer(statement) if found[1] <= last)
    if not (first := _OPENING.match(statement) or next(named, None)):
        return None
    letters, end = {first[1].upper()}, first.end(1)
    if set(_LATER_ALTERNATIVE.findall(statement, end)) - letters:
        return []
    while following := _NEXT.match(statement, end):
        if following["hedge"]:
            return []
        # In "(B) I and III" or "(A), and B is too heavy", the second capital is not picked.
        in_option = following[0].startswith(") ") and not re.search(r"\(", following[0])
        if in_option or following[2] > last or _NEW_CLAUSE.match(statement, following.end()):
            break
        letters.add(following[2])
        end = following.end(2)
    return sorted(letters)
