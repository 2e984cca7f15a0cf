"""What a text run wrote, and how near that is to an answer or to another run."""

import re
import unicodedata
from itertools import groupby

from playground.lab.stretches import shared_ratio
from playground.traces.trace import Trace

# Scripts that are written without spaces have no word edges to look for: Thai to Myanmar, kana, Han.
_WORD = r"[^\W_\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff]"


def written_text(trace: Trace) -> str:
    """What the model wrote. Of a canvas, that is the filled holes, kept apart by an ellipsis."""
    if not trace.settings.get("canvas"):
        return trace.text
    cells = trace.frames[-1].cells[: trace.frames[-1].delta.end]
    stretches = groupby(cells, lambda cell: cell.state == "given")
    return " … ".join("".join(cell.piece for cell in own) for given, own in stretches if not given)


def mentions(text: str, answer: str) -> bool:
    """As whole words, in any letter case. 4 is not found in 14, 4.5 or -4."""
    text, answer = plain(text), plain(answer)
    before = rf"(?<!{_WORD})" if re.match(_WORD, answer[0]) else ""
    after = rf"(?!{_WORD})" if re.match(_WORD, answer[-1]) else ""
    if answer[0].isdigit():
        before += r"(?<!\d[.,/])(?<!(?<!\w)[-\u2212])"
    if answer[-1].isdigit():
        after += r"(?![,/]\d|\.0*[1-9])"
    return re.search(before + re.escape(answer) + after, text) is not None


def agreement(trace: Trace, exact: Trace) -> float:
    """The share of tokens in stretches that both have in the same order."""
    return shared_ratio(_written(trace), _written(exact))


def _written(trace: Trace) -> list[int]:
    last = trace.frames[-1]
    return [cell.token_id for cell in last.cells[: last.delta.end] if cell.state == "final"]


def plain(text: str) -> str:
    """Without the differences that do not change an answer."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())
    return re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)  # 1,000 is 1000
