"""Calls are read from an answer in the same way however it is cut into chunks."""

import json

import pytest

from playground.api.text.tool_calls import CallReader

PROPERTIES = {"room": {"type": "string"}, "level": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "dim", "parameters": {"properties": PROPERTIES}}}]
ARGUMENTS = {"room": "7", "level": 3}
CALL = json.dumps({"name": "dim", "arguments": ARGUMENTS})
TAGGED = "<function=dim>\n<parameter=room>\n7\n</parameter>\n<parameter=level>\n3\n</parameter>\n</function>"


def read(text, size, several=True):
    reader = CallReader(TOOLS, several)
    parts = [reader.read(text[i : i + size], False) for i in range(0, len(text), size)] + [
        reader.read("", True)
    ]
    return "".join(content for content, _ in parts), [call for _, calls in parts for call in calls]


@pytest.mark.parametrize("size", [1, 7, 999])
@pytest.mark.parametrize(
    ("text", "content", "count"),
    [
        (f"Sure.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>\n", "Sure.", 2),
        (f"<tool_call>{CALL}", "", 1),
        (f"<tool_call>{TAGGED}", "", 1),
        ('<|tool_call>call:dim{room:<|"|>7<|"|>,level:3}<tool_call|>', "", 1),
        (f"<tool_call>\n{TAGGED}\n</tool_call>", "", 1),
        (CALL.replace("arguments", "parameters"), "", 1),
        (f" [{CALL}, {CALL}]", "", 2),
        ('{"name": "Ada", "arguments": {}}', None, 0),
        ('a < b <tool_call>{"name": </tool_call> <tool ', None, 0),
        ('<tool_call>{"name": "dim", "arguments": {"level": NaN}}</tool_call>', None, 0),
        ("<tool_call>nothing</tool_call><|tool_call>call:dim{<tool_call|>", None, 0),
    ],
)
def test_calls_are_taken_out_and_the_rest_stays_text(text, content, count, size):
    left, calls = read(text, size)
    assert left == (text if content is None else content)
    assert [(c["index"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls] == [
        (index, "dim", ARGUMENTS) for index in range(count)
    ]


def test_without_parallel_calls_the_first_is_kept():
    assert len(read(f"<tool_call>{CALL}</tool_call>" * 3, 5, several=False)[1]) == 1


@pytest.mark.parametrize(
    "whole",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>\n{TAGGED}\n</tool_call>",
        '<|tool_call>call:dim{room:<|"|>7<|"|>,level:3}<tool_call|>',
        CALL,
        f"[{CALL}]",
    ],
)
def test_a_call_that_is_cut_anywhere_has_all_its_arguments_or_stays_text(whole):
    for end in range(len(whole)):
        left, calls = read(whole[:end], 5)
        if calls:
            assert [json.loads(call["function"]["arguments"]) for call in calls] == [ARGUMENTS], whole[:end]
        else:
            assert left == whole[:end]


@pytest.mark.parametrize(
    "inside",
    [
        TAGGED.replace("3\n</parameter>", "3"),
        TAGGED.replace("7\n</parameter>", "7"),
        TAGGED.replace("<parameter=level>", "level"),
        TAGGED + TAGGED[:-20],
    ],
)
def test_a_call_with_a_broken_parameter_stays_text(inside):
    text = f"<tool_call>{inside}</tool_call>"
    assert read(text, 5) == (text, [])
