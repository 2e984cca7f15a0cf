"""A constraint that blows up costs only its own caller."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import jsonschema
import pytest

from playground.sampling.constraints import compiler
from tests.support.clients import post
from tests.support.oracle import tiny


@pytest.mark.slow
def test_others_are_answered_while_it_compiles(tiny_server, monkeypatch):
    compiling, answered, run = Event(), Event(), compiler.subprocess.run

    def run_until_others_are_answered(*arguments, **options):
        compiling.set()
        assert answered.wait(60)
        return run(*arguments, **options)

    monkeypatch.setattr(compiler.subprocess, "run", run_until_others_are_answered)
    with ThreadPoolExecutor(1) as caller:
        costly = caller.submit(post, tiny_server, regex="[ab]*a[ab]{29}", max_tokens=64)
        assert compiling.wait(60)
        assert post(tiny_server, max_tokens=4).status_code == 200
        answered.set()
        assert "regex is too complex" in costly.result().json()["error"]["message"]


def tool(number, **properties):
    properties = {f"id{number}": {"type": "integer"}, "note": {"type": "string"}, **properties}
    parameters = {"type": "object", "properties": properties, "required": [f"id{number}"]}
    return {"type": "function", "function": {"name": f"t{number}", "parameters": parameters}}


def test_a_required_call_among_many_tools_compiles_only_the_one_that_is_picked(tool_server):
    tools = [tool(number) for number in range(30)]
    asked = {"tools": tools, "max_tokens": 64, "temperature": 2, "seed": 1, "steps": 4}
    choices = post(tool_server, tool_choice="required", n=2, **asked).json()["choices"]
    assert [choice["seed"] for choice in choices] == [1, 2]
    for choice in choices:
        [call] = choice["message"]["tool_calls"]
        schema = tools[int(call["function"]["name"][1:])]["function"]["parameters"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), schema)

    [seven] = tiny("a2d-qwen3-mdlm").vocabulary.encode("7")
    wanted = {"json_schema": {"const": 7}, "logit_bias": {seven: 100}}
    assert post(tool_server, **asked, **wanted).json()["choices"][0]["message"]["content"] == "7"

    tools.append(tool(30, odd={"not": {"type": "null"}}))
    assert (
        "The tool t30 cannot" in post(tool_server, tool_choice="required", **asked).json()["error"]["message"]
    )
