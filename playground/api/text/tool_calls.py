"""Takes the calls out of an answer as it grows. What is not a well-formed call stays text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

Call = dict[str, Any]

_CLOSINGS = {"<tool_call>": "</tool_call>", "<|tool_call>": "<tool_call|>"}
_BARE = '{"name"'  # Llama's and Mistral's calls, and constrained ones, are the whole answer
_NAMED = {"transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}}
# The other ways to write a call, as fields of transformers' response templates.
_GEMMA = _NAMED | {
    "open_pattern": r"<\|tool_call>call:(?P<name>[^{\s]+)(?=\{)",
    "close": "<tool_call|>",
    "content": "json",
    "content_args": {"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
}
_TAGGED = _NAMED | {
    "open_pattern": r"<function=(?P<name>[^>\n]+)>",
    "close": "</function>",
    "content": "xml-inline",
    "content_args": {"tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
}
# transformers' parser passes over a parameter that is not closed, so the call's form is checked first.
_WHOLE_TAGGED = re.compile(
    r"\s*<function=[^>\n]+>(?:\s*<parameter=[^>\n]+>(?:(?!</parameter>|<parameter=).)*+</parameter>)*"
    r"\s*</function>\s*",
    re.DOTALL,
)


class CallReader:
    def __init__(self, tools: list[dict[str, Any]], several: bool) -> None:
        self._tools, self._several = tools, several
        self._held, self._at_start = "", True
        self.count = 0

    def read(self, text: str, ended: bool) -> tuple[str, list[Call]]:
        """The text and the calls that are certain now. Space around a call belongs to it."""
        self._held += text
        if self._at_start:
            start = "".join(self._held[:80].split()).removeprefix("[")[: len(_BARE)]
            if _BARE.startswith(start) and not ended:
                return "", []
            self._at_start = False
            if start == _BARE and (calls := self._bare_calls()):
                return "", self._numbered(calls)
        content, calls = self._read_delimited(ended)
        numbered, held = self._numbered(calls), self._held
        if ended:
            return content + (held.rstrip() if self.count else held), numbered
        ready = held[: _start_of_an_opening(held)].rstrip()
        self._held = held.removeprefix(ready)
        return content + ready, numbered

    def _read_delimited(self, ended: bool) -> tuple[str, list[Call]]:
        content, calls = "", []
        while found := [
            (self._held.find(opening), opening) for opening in _CLOSINGS if opening in self._held
        ]:
            opening = min(found)[1]
            before, _, rest = self._held.partition(opening)
            inside, closing, after = rest.partition(_CLOSINGS[opening])
            if not (closing or ended):
                break
            call = self._parsed(opening, inside)
            content += before.rstrip() if call else before + opening + inside + closing
            calls += [call] if call else []
            self._held = after
        return content, calls

    def _parsed(self, opening: str, inside: str) -> Call | None:
        from transformers.utils.chat_parsing import parse_response

        with suppress(ValueError, KeyError, RecursionError):
            if inside.lstrip().startswith("{"):
                return _call(json.loads(inside))
            field = _GEMMA if inside.startswith("call:") else _TAGGED
            if field is _TAGGED and not _WHOLE_TAGGED.fullmatch(inside):
                return None
            template = {"start_anchor": opening, "fields": {"tool_calls": field}}
            text = opening + inside + _CLOSINGS[opening]
            return _call(
                parse_response(text, template, prefix="", tools=[*self._tools])["tool_calls"]["function"]
            )
        return None

    def _bare_calls(self) -> list[Call]:
        names = [tool["function"]["name"] for tool in self._tools]
        with suppress(ValueError, RecursionError):
            written = json.loads(self._held)
            entries = written if isinstance(written, list) else [written]
            calls = [call for call in map(_call, entries) if call and call["name"] in names]
            if len(calls) == len(entries) and all(e.keys() & {"arguments", "parameters"} for e in entries):
                return calls
        return []

    def _numbered(self, calls: Sequence[Call]) -> list[Call]:
        kept = calls if self._several else calls[: 1 - self.count]
        first, self.count = self.count, self.count + len(kept)
        return [
            {"index": index, "id": f"call_{uuid4().hex[:24]}", "type": "function", "function": call}
            for index, call in enumerate(kept, first)
        ]


def _call(written: Any) -> Call | None:
    if not (isinstance(written, dict) and isinstance(written.get("name"), str)):
        return None
    arguments = written.get("arguments", written.get("parameters", {}))
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        return None
    call = {"name": written["name"], "arguments": json.dumps(arguments, ensure_ascii=False, allow_nan=False)}
    "".join(call.values()).encode()  # half a surrogate pair could not be sent
    return call


def _start_of_an_opening(text: str) -> int:
    """Where a call's opening tag begins, even if the text ends within it. Else the text's length."""
    starts = (index for index, character in enumerate(text) if character == "<")
    return next((i for i in starts if any(o.startswith(text[i : i + len(o)]) for o in _CLOSINGS)), len(text))
