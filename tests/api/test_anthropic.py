"""/v1/messages, through the anthropic package."""

import anthropic
import pytest
from anthropic.types import Message

from tests.support.clients import HI, post
from tests.support.oracle import ORACLE
from tests.support.servers import engine_of, served, until
from tests.support.tool_use import ARGUMENTS, CALL, Dim, Lamp, prompt_seen, watched

PATH = "v1/messages"
DIM = {"name": "dim", "input_schema": Dim.model_json_schema(), "cache_control": {"type": "ephemeral"}}


def messages_of(server, key="unused"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0).messages


@pytest.fixture
def messages(tool_server):
    return messages_of(tool_server)


def test_it_says_and_counts_what_a_chat_completion_does(tiny_server):
    asked = {"max_tokens": 16, "temperature": 1, "seed": 3}
    usual = {"thinking": {"type": "adaptive"}, "metadata": {"user_id": "a"}}
    reply = Message.model_validate(
        post(tiny_server, PATH, messages=HI, system="Be kind", **asked, **usual).json()
    )
    chat = post(tiny_server, messages=[{"role": "system", "content": "Be kind"}, *HI], **asked).json()
    assert (reply.content[0].text, reply.stop_reason) == (
        chat["choices"][0]["message"]["content"],
        "max_tokens",
    )
    counted = messages_of(tiny_server).count_tokens(model="llada", messages=HI, system="Be kind")
    assert counted.input_tokens == chat["usage"]["prompt_tokens"]
    assert counted.input_tokens == reply.usage.input_tokens + reply.usage.cache_read_input_tokens


def test_a_prompt_beyond_the_context_is_counted_without_a_pass(tool_server, messages, monkeypatch):
    monkeypatch.setattr(engine_of(tool_server.backend), "_denoiser", None)
    short, long, with_tools = (
        messages.count_tokens(
            model="mdlm", messages=[{"role": "user", "content": "7" * size}], **more
        ).input_tokens
        for size, more in ((1, {}), (20_001, {}), (1, {"tools": [DIM]}))
    )
    assert (long - short, with_tools > short) == (20_000, True)


def test_thinking_text_and_a_call_stream_as_blocks_and_the_loop_goes_on(
    tool_server, messages, script, monkeypatch
):
    asked = {"model": "mdlm", "messages": HI, "tools": [DIM], "thinking": {"type": "adaptive"}}
    asked["max_tokens"] = script(f"Too bright.</think>On it.\n{CALL}")
    with messages.stream(**asked) as stream:
        assert "".join(stream.text_stream) == "On it."
        streamed = stream.get_final_message()
    whole = messages.create(**asked)
    for one in (whole, streamed):
        thinking, text, call = one.content
        assert (thinking.thinking, text.text, call.name, call.input) == (
            "Too bright.",
            "On it.",
            "dim",
            ARGUMENTS,
        )
        assert (one.stop_reason, one.usage.output_tokens) == ("tool_use", whole.usage.output_tokens)

    jobs, result = watched(tool_server, monkeypatch), {"type": "tool_result", "tool_use_id": call.id}
    turns = [*HI, {"role": "assistant", "content": whole.content}]
    turns.append(
        {"role": "user", "content": [result | {"content": "dimmed"}, {"type": "text", "text": "Thanks"}]}
    )
    answer = messages.create(model="mdlm", messages=turns, tools=[DIM], max_tokens=script("Done."))
    assert (answer.content[0].text, answer.stop_reason, answer.stop_sequence) == ("Done.", "end_turn", None)
    assert prompt_seen(tool_server, until(lambda: jobs)[-1].trace) == (
        "Tool dim\nuser: Hi\nassistant: On it.dim(3)\ntool: dimmed\nuser: Thanks\nassistant: "
    )


@pytest.mark.parametrize(
    ("stops", "text", "stop"),
    [
        (["six", "two"], "one ", "two"),
        (["he"], "one two t", "he"),
        (["one"], "", "one"),
        (["x"], "one two the", None),
    ],
)
def test_the_stop_string_is_named(messages, script, stops, text, stop):
    reply = messages.create(model="mdlm", messages=HI, max_tokens=script("one two the"), stop_sequences=stops)
    assert (reply.content[0].text, reply.stop_sequence) == (text, stop)
    assert reply.stop_reason == ("stop_sequence" if stop else "end_turn")


def test_a_format_a_forced_call_and_a_begun_answer(tool_server, messages, monkeypatch):
    asked = {"model": "mdlm", "messages": HI, "max_tokens": 96}
    assert messages.parse(output_format=Lamp, **asked).parsed_output.room in ("hall", "attic")
    for choice in ({"type": "any"}, {"type": "tool", "name": "dim"}):
        [call] = messages.create(tools=[DIM], tool_choice=choice, **asked).content
        Dim.model_validate(call.input)
    jobs = watched(tool_server, monkeypatch)
    messages.create(model="mdlm", messages=[*HI, {"role": "assistant", "content": "Well"}], max_tokens=2)
    assert prompt_seen(tool_server, until(lambda: jobs)[-1].trace).endswith("assistant: Well")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}]}, "messages[0].content[0] must be"),
        ({"system": [3]}, "system[0] must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": [DIM], "tool_choice": {"type": "tool", "name": "a"}}, "tool_choice must name"),
        ({"container": "a"}, "container"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"n": 2}, "n is not supported"),
    ],
)
def test_errors_come_in_anthropics_envelope(tool_server, fields, cause):
    reply = post(tool_server, PATH, **{"messages": HI} | fields)
    assert (reply.status_code, reply.json()["type"]) == (400, "error")
    assert cause in reply.json()["error"]["message"]


def test_the_key_guards_every_new_route():
    with served(model=[str(ORACLE / "llada")], api_key="secret") as server:
        for path in (PATH, f"{PATH}/count_tokens", "v1/responses", "v1/decisions"):
            assert post(server, path).status_code == 401
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            messages_of(server).create(model="llada", messages=HI, max_tokens=2)
        assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
            "error",
            "authentication_error",
        )
        assert (
            messages_of(server, "secret").create(model="llada", messages=HI, max_tokens=2).role == "assistant"
        )
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            messages_of(server, "secret").create(model="another", messages=HI, max_tokens=2)
