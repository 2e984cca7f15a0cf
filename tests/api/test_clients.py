"""Real clients, and the bodies of those that are not installed here, against a real server."""

import json
import math

import pytest
from gradio_client import Client
from pydantic import BaseModel

from playground import PlaygroundError
from playground.engines.sudoku.puzzles import READY
from playground.serving.options import ServeOptions
from playground.serving.registry import OWNER
from playground.settings.description import validate
from tests.support.clients import HI, events, openai_client, post
from tests.support.oracle import tiny
from tests.support.servers import ROOT, served, until
from tests.support.tool_use import ARGUMENTS, CALL, DIM, Dim, prompt_seen, watched

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the legacy completions


class Person(BaseModel):
    name: str
    age: int


def test_a_call_that_runs_out_inside_an_argument_stays_text(tool_server):
    cut = (
        "<tool_call>\n<function=dim>\n<parameter=level>\n3\n</parameter>\n<parameter=lamp>\nThe hall[MASK*3]"
    )
    reply = post(tool_server, messages=HI, tools=[DIM], canvas=cut, ignore_eos=True, temperature=0)
    [choice] = reply.json()["choices"]
    assert (choice["finish_reason"], choice["message"].get("tool_calls")) == ("length", None)
    assert "The hall" in choice["message"]["content"]


def test_the_openai_tool_loop(tool_server, script, monkeypatch):
    chat, jobs = openai_client(tool_server).chat.completions, watched(tool_server, monkeypatch)
    options = {"model": "mdlm", "tools": [DIM], "max_tokens": script(f"On it.\n{CALL}")}
    [choice] = chat.create(messages=HI, **options).choices
    with chat.stream(messages=HI, **options) as stream:
        [streamed] = stream.get_final_completion().choices
    for one in (choice, streamed):
        [call] = one.message.tool_calls
        assert (one.finish_reason, one.message.content) == ("tool_calls", "On it.")
        assert (call.function.name, json.loads(call.function.arguments)) == ("dim", ARGUMENTS)

    messages = [*HI, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "dimmed"}]
    [answer] = chat.create(messages=messages, **options | {"max_tokens": script("Done.")}).choices
    assert (answer.message.content, answer.message.tool_calls, answer.finish_reason) == (
        "Done.",
        None,
        "stop",
    )
    expected = "Tool dim\nuser: Hi\nassistant: On it.dim(3)\ntool: dimmed\nassistant: "
    assert prompt_seen(tool_server, jobs[-1].trace) == expected

    [plain] = chat.create(messages=HI, tool_choice="none", **options | {"max_tokens": script(CALL)}).choices
    assert (plain.message.tool_calls, "Tool" in prompt_seen(tool_server, jobs[-1].trace)) == (None, False)


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "dim"}}])
def test_a_required_call_is_valid_even_on_random_weights(tool_server, choice):
    tools = (
        [DIM]
        if choice == "required"
        else [
            {
                "type": "function",
                "function": {"name": "a"},
            },
            DIM,
        ]
    )
    sent = events(
        post(tool_server, tools=tools, tool_choice=choice, stop="}", temperature=1, stream=True).text
    )
    [call] = [call for event in sent for call in event["choices"][0]["delta"].get("tool_calls", ())]
    assert Dim.model_validate_json(call["function"]["arguments"])
    assert sent[-1]["choices"][0]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("choice", [None, "auto", "none"])
def test_a_template_without_tools_gives_the_plain_answer_and_a_warning(tiny_server, choice):
    reply, plain = (
        post(tiny_server, max_tokens=4, seed=0, **extra).json()
        for extra in ({"tools": [DIM], "tool_choice": choice}, {})
    )
    assert (reply["choices"], reply["usage"]) == (plain["choices"], plain["usage"])
    assert "no tools" in reply["warning"] and "warning" not in plain


def test_parse_on_trained_weights(trained_server):
    messages = [{"role": "user", "content": "Ada is 36 years old."}]
    reply = openai_client(trained_server).chat.completions.parse(
        model="", messages=messages, response_format=Person
    )
    assert isinstance(reply.choices[0].message.parsed, Person)


@pytest.mark.slow
def test_langchain_as_the_docs_show_it(trained_server, tool_server, script, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    from langchain_core.messages import ToolMessage
    from langchain_openai import ChatOpenAI

    text, names = (ROOT / "docs" / "clients.md").read_text(encoding="utf-8"), {}
    for block in text.split("```python\n")[1:]:
        exec(block.partition("```")[0].replace("http://127.0.0.1:7860/", trained_server.url), names)
    assert isinstance(names["person"], names["Person"])
    assert names["Person"](**names["asked"].tool_calls[0]["args"])
    assert isinstance(
        names["llm"].with_structured_output(Dim, method="function_calling").invoke("Dim the hall."), Dim
    )

    llm = ChatOpenAI(base_url=tool_server.url + "v1", api_key="unused", model="mdlm").bind_tools([DIM])
    asked = llm.invoke(HI, max_tokens=script(CALL))
    first, *others = llm.stream(HI, max_tokens=script(CALL))
    assert asked.tool_calls[0]["args"] == sum(others, first).tool_calls[0]["args"] == ARGUMENTS
    result = ToolMessage("dimmed", tool_call_id=asked.tool_calls[0]["id"])
    assert llm.invoke([*HI, asked, result], max_tokens=script("Done.")).content == "Done."


SAMPLERS = {"temperature": 0.7, "top_p": 0.9, "frequency_penalty": 0.1, "presence_penalty": 0.2, "seed": -1}
MARKERS = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>", "<|endoftext|>", "</code>"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        # Open WebUI, with its advanced parameters set.
        ("chat/completions", SAMPLERS | {"min_p": 0.05, "logit_bias": {"5": -100}, "max_tokens": 128}),
        # Continue: agent mode, autocomplete, and autocomplete for a provider with a route for it.
        ("chat/completions", {"max_tokens": 4096, "tools": [DIM], "parallel_tool_calls": False}),
        (
            "completions",
            {"prompt": "<fim_prefix>a<fim_suffix>b<fim_middle>", "max_tokens": 4096, "stop": MARKERS},
        ),
        ("fim/completions", {"prompt": "a", "suffix": "", "max_tokens": 4096, "temperature": 0.01}),
        # SillyTavern: chat completion, and generic text completion.
        (
            "chat/completions",
            SAMPLERS | {"max_tokens": 300, "top_k": 0, "logit_bias": {}, "stop": [], "n": 1},
        ),
        ("completions", SAMPLERS | {"prompt": "Hi", "max_tokens": 350, "best_of": 1, "logit_bias": []}),
    ],
)
def test_bodies_as_other_clients_send_them(tiny_server, path, body):
    reply = post(tiny_server, f"v1/{path}", model="llada", stream=True, steps=1, **body)
    assert events(reply.text)[-1]["choices"][0]["finish_reason"] in ("stop", "length")


def test_a_ceiling_is_lowered_and_reported(tiny_server):
    reply = post(tiny_server, max_tokens=32000, max_completion_tokens=40000, steps=2).json()
    assert reply["choices"][0]["length"] == 512 - reply["usage"]["prompt_tokens"]
    assert post(tiny_server, max_tokens=9, length=4).json()["choices"][0]["length"] == 4


def test_the_final_message_is_continued(tool_server, monkeypatch):
    jobs, begun = watched(tool_server, monkeypatch), [*HI, {"role": "assistant", "content": "1. Nile\n2."}]
    assert post(tool_server, messages=begun, max_tokens=2, continue_final_message=True).status_code == 200
    assert prompt_seen(tool_server, jobs[0].trace) == "user: Hi\nassistant: 1. Nile\n2."
    assert post(tool_server, continue_final_message=True).json()["error"]["param"] == "continue_final_message"


@pytest.mark.parametrize(
    ("sent", "thinks"),
    [
        *[({name: True}, True) for name in ("thinking", "enable_thinking", "think")],
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, True),
        ({"reasoning": {"effort": "low"}}, True),
        ({"reasoning_effort": "high"}, True),
        ({"reasoning_effort": "none"}, False),
    ],
)
def test_thinking_by_its_usual_spellings(tool_server, script, sent, thinks):
    message = post(tool_server, max_tokens=script("hm"), **sent).json()["choices"][0]["message"]
    assert (message.get("reasoning_content"), message["content"]) == (("hm", "") if thinks else (None, "hm"))


def test_logprobs_are_those_at_each_commit(tiny_server):
    client, trace = openai_client(tiny_server), tiny("llada").generate(HI, length=8, steps=4)
    options = {"model": "llada", "max_tokens": 8, "extra_body": {"steps": 4}}
    cells = [cell for cell in trace.frames[-1].cells[: trace.frames[-1].delta.end] if not cell.marker]
    listed = client.chat.completions.create(messages=HI, logprobs=True, **options).choices[0].logprobs.content
    chunks = client.chat.completions.create(messages=HI, logprobs=True, stream=True, **options)
    assert [
        token for c in chunks if c.choices[0].logprobs for token in c.choices[0].logprobs.content
    ] == listed
    assert [token.logprob for token in listed] == pytest.approx([math.log(cell.confidence) for cell in cells])
    assert "".join(token.token for token in listed) == trace.text != ""
    [legacy] = client.completions.create(prompt="Hi", logprobs=0, **options).choices
    assert ("".join(legacy.logprobs.tokens), legacy.logprobs.text_offset[0]) == (legacy.text, 2)


@pytest.mark.parametrize("model", ["llada", "dream"])
def test_top_logprobs_begin_with_the_greedy_token(tiny_server, model):
    options = {"model": model, "max_tokens": 6, "temperature": 0, "top_p": 1}
    tokens = post(tiny_server, logprobs=True, top_logprobs=3, **options).json()["choices"][0]["logprobs"][
        "content"
    ]
    assert tokens
    for token in tokens:
        ranked = [other["logprob"] for other in token["top_logprobs"]]
        assert (len(ranked), ranked, ranked[0]) == (
            3,
            sorted(ranked, reverse=True),
            pytest.approx(token["logprob"]),
        )
    legacy = post(tiny_server, "v1/completions", prompt="Hi", logprobs=2, **options).json()["choices"][0][
        "logprobs"
    ]
    assert [max(top.values()) for top in legacy["top_logprobs"]] == pytest.approx(legacy["token_logprobs"])


def test_a_stop_string_has_no_logprobs_in_a_stream(tool_server, script):
    body = {"max_tokens": script("abXYc"), "stop": "XY", "block_length": 1, "logprobs": True, "stream": True}
    listed = [event["choices"][0]["logprobs"] for event in events(post(tool_server, **body).text)]
    assert [token["token"] for part in listed if part for token in part["content"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("fim/completions", {"prompt": "The capital of France is", "suffix": ".", "max_tokens": 4}),
        (
            "completions",
            {"prompt": "The capital of France is", "suffix": ".", "min_tokens": 1, "max_tokens": 4},
        ),
        (
            "completions",
            {
                "prompt": "<|fim_prefix|>The capital of France is<|fim_suffix|>.<|fim_middle|>",
                "max_tokens": 4,
            },
        ),
    ],
)
def test_the_model_chooses_the_length_of_a_hole(trained_server, path, body):
    reply = post(trained_server, f"v1/{path}", **body).json()
    assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == (" Paris", 1)
    if path.startswith("fim"):
        sent = events(post(trained_server, f"v1/{path}", stream=True, **body).text)
        assert "".join(event["choices"][0]["delta"]["content"] for event in sent) == " Paris"


def test_a_chosen_hole_at_the_end_of_a_text_is_not_cut_short(tiny_server):
    reply = post(tiny_server, "v1/fim/completions", prompt="a", suffix="", max_tokens=3, ignore_eos=True)
    assert reply.json()["choices"][0]["finish_reason"] == "stop"


def test_a_call_is_shown_to_the_model_without_the_clients_additions(tiny_server, monkeypatch):
    jobs, function = (
        watched(tiny_server, monkeypatch),
        {"arguments": "{}", "name": "f", "parsed_arguments": {}},
    )
    called = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    post(tiny_server, messages=[*HI, called, {"role": "tool", "tool_call_id": "1"}], max_tokens=1)
    assert '{"name": "f", "arguments": {}}' in prompt_seen(tiny_server, until(lambda: jobs)[-1].trace)


def test_a_refused_keyword_is_located_in_full(tiny_server):
    schema = {"properties": {"a": {"properties": {"b": {"uniqueItems": True}}}}}
    assert "at a.b, uniqueItems" in post(tiny_server, json_schema=schema).json()["error"]["message"]


@pytest.mark.slow
def test_a_ceiling_counts_the_blanks_of_a_sudoku():
    messages = [{"role": "user", "content": READY["36 clues"]}]
    with served(model=["sudoku"]) as server:
        short, *enough = (post(server, messages=messages, max_tokens=n).json() for n in (44, 45, 32_000))
    assert "45 masks" in short["error"]["message"]
    assert [len(reply["choices"][0]["message"]["content"]) for reply in enough] == [81, 81]


@pytest.mark.parametrize(
    ("fields", "hole"),
    [
        ({}, "1..16"),
        ({"max_tokens": 40}, "1..40"),
        ({"max_tokens": 4096}, "1..256"),
        ({"max_tokens": 200, "prompt": [5] * 400}, "1..16"),
        ({"max_tokens": 40, "length": 5}, "5"),
        ({"max_tokens": 5, "min_tokens": 5}, "5..5"),
    ],
)
def test_max_tokens_is_the_ceiling_of_a_hole_and_length_is_exact(tiny_server, monkeypatch, fields, hole):
    jobs = watched(tiny_server, monkeypatch)
    post(tiny_server, "v1/completions", **{"prompt": "a", "suffix": "b", "steps": 1} | fields)
    assert until(lambda: jobs)[-1].trace.settings.canvas == f"[MASK*{hole}]b"


def test_the_servers_defaults_hold_for_every_caller(tool_server):
    expected = {"preset": "fast", "threshold": 0.9, "cache": "none", "length": 48}
    over_http = post(tool_server, "generate", prompt="Hi", steps=1).json()["settings"]
    from_gradio = Client(tool_server.url, verbose=False).predict("Hi", steps=1, api_name="/generate")[
        "settings"
    ]
    resolver = tool_server.backend.describe(OWNER).resolver
    for settings in (over_http, from_gradio, resolver.implied_by({})):
        assert settings.items() >= expected.items()
    own = post(tool_server, "generate", prompt="Hi", preset="exact", max_tokens=2).json()["settings"]
    assert (own["threshold"], own["length"], resolver.opening_preset) == ("off", 2, "fast")


@pytest.mark.parametrize(
    ("default", "words"),
    [
        ("presets=fast", "Did you mean preset"),
        ("steps=0", "steps must be"),
        ("fast", "name=value"),
        ("regex=a", "one request"),
    ],
)
def test_a_bad_default_is_refused_at_the_start(default, words):
    with pytest.raises(PlaygroundError, match=words):
        validate(ServeOptions, {"default": [default]})


def test_defaults_from_the_environment(monkeypatch):
    monkeypatch.setenv("PLAYGROUND_DEFAULT", "preset=fast, top-k=5")
    assert ServeOptions(_env_file=None).text_defaults == {"preset": "fast", "top_k": 5}
