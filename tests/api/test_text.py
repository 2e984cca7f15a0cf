"""What the text routes answer, through the openai package."""

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.clients import HI, events, http, openai_client, post
from tests.support.gemma import write_tiny_gemma
from tests.support.oracle import tiny
from tests.support.scripted import scripted
from tests.support.servers import engine_of, served

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the legacy completions


@pytest.fixture(scope="module")
def client(tiny_server):
    return openai_client(tiny_server)


@pytest.fixture
def script(tiny_server, monkeypatch):
    """Makes the served model write a text, and gives that text's length."""

    def write(text, backwards=False):
        engine, length = scripted(text, "llada", backwards)
        monkeypatch.setattr(engine_of(tiny_server.backend), "_denoiser", engine._denoiser)
        return length

    return write


def chat(client, messages=HI, model="llada", **options):
    return client.chat.completions.create(model=model, messages=messages, **options)


def joined(chunks, field="content", index=0):
    return "".join(getattr(c.delta, field, None) or "" for x in chunks for c in x.choices if c.index == index)


def test_trained_weights_fill_the_hole_before_a_suffix(trained_server):
    client = openai_client(trained_server)
    options = {"prompt": "The capital of France is", "suffix": ". It lies on the Seine."}
    reply = client.completions.create(model=client.models.list().data[0].id, **options)
    assert (reply.choices[0].text, reply.usage.completion_tokens) == (" Paris", 1)
    assert (
        "".join(c.choices[0].text for c in client.completions.create(model="", stream=True, **options))
        == " Paris"
    )


def test_a_chat_reply_has_openais_shape_and_the_engines_answer(tiny_server):
    reply = ChatCompletion.model_validate(
        post(tiny_server, model="dream", max_tokens=12, seed=1).json(), strict=True
    )
    trace, [choice] = tiny("dream").generate(HI, length=12, seed=1), reply.choices
    assert (choice.message.content, choice.finish_reason, reply.model) == (
        trace.text,
        trace.finish_reason,
        "dream",
    )
    counts = reply.usage.model_dump(include=set(trace.usage))
    assert counts | {"cached_tokens": reply.usage.prompt_tokens_details.cached_tokens} == trace.usage
    assert reply.usage.total_tokens == trace.usage.prompt_tokens + trace.usage.completion_tokens


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("written", "stop", "text", "reasoning", "reason"),
    [
        ("a\n\n  b 👩‍🔬 你好\u2028\r\n", None, "a\n\n  b 👩‍🔬 你好\u2028\r\n", "", "length"),
        ("one XY two XYZ three", "XYZ", "one XY two ", "", "stop"),
        ("one XY", ["XYZ", ""], "one XY", "", "length"),
        ("<think>hm</think>\nyes<|endoftext|>no", None, "yes", "hm", "stop"),
    ],
)
def test_the_stream_joins_to_the_plain_reply(
    client, script, backwards, written, stop, text, reasoning, reason
):
    options = {"max_tokens": script(written, backwards), "stop": stop, "extra_body": {"block_length": 2}}
    plain = chat(client, **options)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **options)
    message = plain.choices[0].message
    assert joined(chunks) == message.content == text
    assert joined(chunks, "reasoning_content") == getattr(message, "reasoning_content", "") == reasoning
    assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + [reason]
    assert (plain.choices[0].finish_reason, last.usage, last.choices) == (reason, plain.usage, [])
    assert chunks[0].choices[0].delta.role == "assistant"


def test_roles_and_content_in_every_form(client):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    sent = [("developer", "Be brief."), ("user", "Hi"), ("assistant", None), ("user", parts)]
    meant = [("system", "Be brief."), ("user", "Hi"), ("assistant", ""), ("user", "One\nTwo")]
    reply = chat(client, [{"role": r, "content": c, "name": "x"} for r, c in sent], max_tokens=8)
    trace = tiny("llada").generate([{"role": r, "content": c} for r, c in meant], length=8)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (
        trace.text,
        trace.usage.prompt_tokens,
    )


def test_each_choice_has_its_own_seed(client):
    options = {"max_tokens": 8, "temperature": 1, "seed": 5, "n": 3}
    traces = [tiny("llada").generate(HI, length=8, temperature=1, seed=seed) for seed in (5, 6, 7)]
    texts, reply = [trace.text for trace in traces], chat(client, **options)
    chunks = list(chat(client, stream=True, **options))
    assert [choice.message.content for choice in reply.choices] == texts
    assert [joined(chunks, index=index) for index in range(3)] == texts
    assert (len(set(texts)), reply.usage.prompt_tokens) == (3, traces[0].usage.prompt_tokens)


def test_legacy_completions_skip_the_template_and_take_lists(client, tiny_server):
    tokens = tiny("llada")._vocabulary.encode("Once")
    body = post(tiny_server, "v1/completions", prompt=["Once", tokens], max_tokens=6, n=2).json()
    reply, text = Completion.model_validate(body, strict=True), tiny("llada").generate(tokens, length=6).text
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate([text] * 4))
    assert reply.usage.prompt_tokens == 2 * len(tokens)
    chunks = list(
        client.completions.create(model="llada", prompt="Once", max_tokens=6, echo=True, stream=True)
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Once" + text
    assert {chunk.object for chunk in chunks} == {"text_completion"}


def test_frames_rebuild_the_canvas_of_each_step(tiny_server):
    settings = {"length": 8, "steps": 4, "block_length": 4, "early_stop": False}
    sent = events(post(tiny_server, stream=True, frames=True, **settings).text)
    chunks = [ChatCompletionChunk.model_validate(event, strict=True) for event in sent]
    trace, canvas = tiny("llada").generate(HI, **settings), {}
    shown = [event for event in sent if event.get("type") == "diffusion_frame"]
    for event, frame in zip(shown, trace.frames, strict=True):
        canvas |= {cell["position"]: cell["token_id"] for cell in event["cells"]}
        assert (event["step"], event["block"], event["total"]) == (frame.step, frame.block, 4)
        assert (list(canvas.values()), event["choices"][0]["delta"]) == (frame.token_ids, {})
    assert (shown[0]["text"], shown[-1]["text"], joined(chunks)) == ("░" * 8, trace.text, trace.text)
    assert all(len(event["cells"]) <= 4 for event in shown[1:])


def test_diffusing_replaces_the_text_and_ends_on_the_answer(client, script):
    chunks = chat(
        client, max_tokens=script("1234", True), stop="4", stream=True, extra_body={"diffusing": True}
    )
    drafts = [chunk.choices[0].delta.content for chunk in chunks]
    assert drafts == ["", "░░░░", "░░░4", "░░34", "░234", "123", None]


def test_a_model_that_revises_its_drafts_streams_only_what_it_commits(tmp_path):
    with served(model=[str(write_tiny_gemma(tmp_path))]) as server:
        client, options = openai_client(server), {"model": "", "seed": 1, "max_tokens": 12}
        steps = {"steps": 6}
        text = chat(client, extra_body=steps, **options).choices[0].message.content
        shown = list(chat(client, stream=True, extra_body={"frames": True, **steps}, **options))
        drafts = list(chat(client, stream=True, extra_body={"diffusing": True, **steps}, **options))
    assert joined(shown) == drafts[-2].choices[0].delta.content == text != ""
    assert any(not text.startswith(getattr(chunk, "text", "")) for chunk in shown[2:])


def test_generate_in_both_stream_modes(tiny_server, script):
    body = {"prompt": "Hi", "length": script("one two<|endoftext|>x"), "block_length": 2, "seed": 0}
    plain = post(tiny_server, "generate", **body).json()
    *snapshots, final = events(post(tiny_server, "generate", stream=True, stream_mode="denoise", **body).text)
    *appends, _ = events(post(tiny_server, "generate", stream=True, stream_mode="block_append", **body).text)
    assert final | {"id": 0, "elapsed": 0} == plain | {"id": 0, "elapsed": 0}
    assert (plain["event"], plain["finish_reason"], plain["model"]) == ("final", "stop", "llada")
    assert plain["full_text"].startswith("one two<|endoftext|>")
    assert [s["nfe"] for s in snapshots] == list(range(plain["nfe"] + 1))
    assert (snapshots[-1]["text"], snapshots[-1]["token_ids"]) == ("one two", plain["full_token_ids"])
    assert "".join(a["text"] for a in appends) == plain["text"] == "one two"
    assert [token for a in appends for token in a["token_ids"]] == plain["token_ids"]
    assert all(
        a["token_ids"] == plain["token_ids"][a["token_offset"] :][: len(a["token_ids"])] for a in appends
    )
    for stream in (snapshots, appends):
        assert [event["finished"] for event in stream] == [False] * (len(stream) - 1) + [True]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"max_completion_tokens": 6, "max_tokens": 6, "max_nfe": 2}, {"length": 6, "steps": 2}),
        (
            {"gen_length": 6, "alg_temp": 0.5, "num_inference_steps": 3},
            {"order_temperature": 0.5, "steps": 3},
        ),
        ({"n_blocks": 3, "block_size": 2}, {"length": 6, "block_length": 2}),
        ({"diffusion_blocks": 1, "max_denoising_steps": 1}, {"length": 32, "block_length": 32}),
        ({"n_blocks": 2, "max_new_tokens": 5}, {"length": 5}),
    ],
)
def test_other_servers_names(tiny_server, sent, meant):
    assert post(tiny_server, "generate", prompt=[5, 6], **sent).json()["settings"].items() >= meant.items()


def test_ignore_eos_fills_the_canvas(client, script):
    length = script("a<|endoftext|>b")
    reply = chat(client, max_tokens=length, extra_body={"ignore_eos": True})
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", length)


def test_fields_sent_by_habit_change_nothing(tiny_server):
    habits = {
        "user": "u",
        "presence_penalty": 0.0,
        "logit_bias": {},
        "logprobs": False,
        "tools": [],
        "stop": "",
    }
    habits |= {
        "tool_choice": "auto",
        "response_format": {"type": "text"},
        "top_k": -1,
        "quantization": "none",
    }
    habits |= dict.fromkeys(["n", "stream", "stream_options", "temperature", "model", "never_heard_of"])
    replies = [post(tiny_server, max_tokens=6, seed=0, **extra).json()["choices"] for extra in (habits, {})]
    assert replies[0] == replies[1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"presence_penalty": 50}, "presence_penalty"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"stepz": 3}, "stepz"),
        ({"steps": 10**6}, "steps"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"length": 600}, "length"),
        ({"max_tokens": 4, "length": 5}, "length"),
        ({"n_blocks": 9000}, "n_blocks"),
        ({"n": 65}, "n"),
        ({"quantization": "int8"}, "quantization"),
        ({"messages": []}, "messages"),
        ({"messages": HI * 4097}, "messages"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "messages"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "messages"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_it(tiny_server, body, param, stream):
    reply = post(tiny_server, stream=stream, **body)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"], error["type"]) == (400, param, "invalid_request_error")
    assert param in error["message"]


def test_requests_that_are_not_requests_get_the_envelope_too(tiny_server):
    url, as_json = tiny_server.url + "v1/completions", {"Content-Type": "application/json"}
    replies = [
        (400, "not valid JSON", http.post(url, content="{", headers=as_json)),
        (400, "Content-Type", http.post(url, data={"prompt": "a"})),
        (400, "stream: true", http.post(url, json={"prompt": "a", "frames": True})),
        (400, "suffix", http.post(url, json={"prompt": "a", "suffix": "[MASK]"})),
        (400, "prompt", http.post(url, json={"prompt": False})),
        (404, "no route POST /v1/embeddings", http.post(tiny_server.url + "v1/embeddings")),
        (405, "no route GET /v1/completions", http.get(url)),
        (413, "8 MiB", http.post(url, content=b" " * (2**23 + 1), headers=as_json)),
        (413, "8 MiB", http.post(url, content=iter([b" " * 2**20] * 9), headers=as_json)),
    ]
    for status, words, reply in replies:
        assert reply.status_code == status
        assert words in reply.json()["error"]["message"]


def test_only_served_models_are_listed_or_run(client, hub):
    assert [model.id for model in client.models.list() if model.kind == "text"] == ["llada", "dream"]
    assert client.models.retrieve("llada").max_model_len == 512
    for name in ("owner/name", tiny("llada-moe").info.name):
        with pytest.raises(openai.NotFoundError, match="Choose llada or dream") as refusal:
            chat(client, model=name)
        assert refusal.value.code == "model_not_found"
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve(name)
    assert hub.downloads == []
