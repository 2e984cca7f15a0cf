"""/v1/responses, through the openai package."""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from playground.api.responses import store
from tests.support.clients import HI, http, openai_client, post
from tests.support.servers import Gate, engine_of, until
from tests.support.tool_use import ARGUMENTS, CALL, Dim, Lamp, prompt_seen, watched

PATH = "v1/responses"
DIM = {"type": "function", "name": "dim", "parameters": Dim.model_json_schema(), "strict": False}


@pytest.fixture
def responses(tool_server):
    return openai_client(tool_server).responses


def test_it_says_what_a_chat_completion_says(tiny_server):
    asked = {"max_output_tokens": 16, "temperature": 1, "seed": 3, "steps": 4}
    reply = Response.model_validate(
        post(tiny_server, PATH, input="Hi", instructions="Be kind", **asked).json()
    )
    chat = post(tiny_server, messages=[{"role": "system", "content": "Be kind"}, *HI], **asked).json()
    assert reply.output_text == chat["choices"][0]["message"]["content"] != ""
    assert reply.usage.total_tokens == chat["usage"]["total_tokens"]
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_reasoning_text_and_a_call_stream_as_items_and_the_loop_goes_on(
    tool_server, responses, script, monkeypatch
):
    jobs, length = watched(tool_server, monkeypatch), script(f"Too bright.</think>On it.\n{CALL}")
    asked = {"model": "mdlm", "tools": [DIM], "reasoning": {"effort": "low", "summary": "auto"}}
    whole = responses.create(input="Hi", max_output_tokens=length, **asked)
    with responses.stream(input="Hi", max_output_tokens=length, **asked) as stream:
        events, streamed = list(stream), stream.get_final_response()
    for one in (whole, streamed):
        reasoning, _, call = one.output
        assert (one.status, reasoning.content[0].text, one.output_text) == (
            "completed",
            "Too bright.",
            "On it.",
        )
        assert (call.name, json.loads(call.arguments)) == ("dim", ARGUMENTS)
        assert len("Too") < one.usage.output_tokens_details.reasoning_tokens <= len("Too bright.")
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == "On it."

    lines = post(
        tool_server, PATH, input="Hi", max_output_tokens=length, stream=True, **asked
    ).text.splitlines()
    raw = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    assert len(TypeAdapter(list[ResponseStreamEvent]).validate_python(raw)) == len(events)

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "dimmed"}
    asked = {"model": "mdlm", "tools": [DIM], "max_output_tokens": script("Done.")}
    referred = [{"type": "item_reference", "id": item.id} for item in streamed.output]
    for history in (
        {"previous_response_id": streamed.id, "input": [result]},
        {"input": [*HI, *whole.output, result]},
        {"input": [*HI, *referred, result]},
    ):
        jobs.clear()
        assert responses.create(**history, **asked).output_text == "Done."
        seen = prompt_seen(tool_server, until(lambda: jobs)[-1].trace)
        assert seen == "Tool dim\nuser: Hi\nassistant: On it.dim(3)\ntool: dimmed\nassistant: "


def test_structured_output_a_named_tool_and_logprobs(responses):
    asked = {"model": "mdlm", "input": "Hi", "max_output_tokens": 96}
    assert responses.parse(text_format=Lamp, **asked).output_parsed.room in ("hall", "attic")
    [call] = responses.create(tools=[DIM], tool_choice={"type": "function", "name": "dim"}, **asked).output
    Dim.model_validate_json(call.arguments)
    listed = responses.create(
        top_logprobs=2, extra_body={"regex": "[a-z]{3}"}, **asked | {"max_output_tokens": 4}
    )
    tokens = listed.output[0].content[0].logprobs
    assert "".join(token.token for token in tokens) == listed.output_text
    assert {len(token.top_logprobs) for token in tokens} == {2}


def test_a_response_is_kept_only_for_its_caller_and_within_bounds(tool_server, responses, monkeypatch):
    def go_on(response, client=responses, **more):
        return client.create(input="More", previous_response_id=response.id, max_output_tokens=2, **more)

    first = responses.create(input="Hi", instructions="Only once", max_output_tokens=2)
    jobs = watched(tool_server, monkeypatch)
    second = go_on(first)
    assert prompt_seen(tool_server, until(lambda: jobs)[-1].trace).startswith("user: Hi\nassistant: ")
    stranger = openai_client(tool_server, key="another").responses
    visitor = openai_client(tool_server).with_options(default_headers={"Host": "example.org"}).responses
    for refused in (
        lambda: go_on(first, stranger),
        lambda: go_on(first, visitor),
        lambda: stranger.create(input=[{"type": "item_reference", "id": first.output[0].id}]),
        lambda: go_on(go_on(first, store=False)),
    ):
        with pytest.raises(openai.BadRequestError, match="was not found"):
            refused()
    monkeypatch.setattr(store, "MOST_RESPONSES", 1)
    third = go_on(second)
    with pytest.raises(openai.BadRequestError, match="was not found"):
        go_on(second)
    monkeypatch.setattr(store, "MOST_BYTES", 10)
    with pytest.raises(openai.BadRequestError, match="was not found"):
        go_on(third)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "web_search_call"}]}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "a"}]}]}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "input"),
        ({"input": "\ud800"}, "input"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tool_choice": {"type": "mcp"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "nothing"}}}}, "text.format"),
        ({"reasoning": {"effort": "vast"}}, "reasoning.effort"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"n": 2}, "n"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tool_server, fields, param):
    reply = post(tool_server, PATH, **{"input": "Hi"} | fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize(("path", "body"), [(PATH, {"input": "Hi"}), ("v1/messages", {"messages": HI})])
def test_a_client_that_leaves_cancels_its_run(tiny_server, path, body):
    with Gate(engine_of(tiny_server.backend)):
        with http.stream("POST", tiny_server.url + path, json=body | {"stream": True, "length": 8}):
            [job] = tiny_server.service.jobs
        until(lambda: job.cancelled)
    until(lambda: not tiny_server.service.jobs)


def test_a_failure_in_a_stream_is_raised(tool_server, responses, monkeypatch):
    monkeypatch.setattr(engine_of(tool_server.backend), "_denoiser", None)
    with pytest.raises(openai.APIError):
        list(responses.create(input="Hi", stream=True))


@pytest.mark.parametrize("path", ["v1", "v1/embeddings", PATH])
def test_an_unknown_route_says_which_there_are(tiny_server, path):
    reply = http.get(tiny_server.url + path)
    assert reply.status_code == (405 if path == PATH else 404)
    for route in ("POST /v1/responses", "POST /v1/messages", "POST /v1/decisions", "GET /v1/models"):
        assert route in reply.json()["error"]["message"]
