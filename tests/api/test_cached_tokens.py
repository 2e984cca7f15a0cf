"""Prompts are kept for each caller, and the routes say how much of one was."""

import pytest

from playground.serving.registry import OWNER, VISITOR_COOKIE, ModelChoice
from tests.support.clients import openai_client, post
from tests.support.oracle import ORACLE
from tests.support.servers import engine_of, served

PROXIED = {"X-Forwarded-For": "192.0.2.7"}


@pytest.fixture(scope="module")
def server():
    with served(model=[str(ORACLE / "sdar")]) as server:
        yield server


def chat(topic):
    return [{"role": "user", "content": f"{topic}: " + "tell me more about it. " * 6}]


def cached(server, topic, headers=None, **body):
    reply = post(server, headers=headers, messages=chat(topic), max_tokens=4, **body).json()
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_openais_client_reads_the_count_on_both_routes(server):
    client, asked = openai_client(server), {"model": "sdar", "messages": chat("Owls"), "max_tokens": 4}
    first, second = (client.chat.completions.create(**asked).usage for _ in range(2))
    assert first.prompt_tokens_details.cached_tokens == 0
    assert second.prompt_tokens - 4 <= second.prompt_tokens_details.cached_tokens <= second.prompt_tokens
    response = client.responses.create(model="sdar", input=chat("Owls"), max_output_tokens=16)
    assert response.usage.input_tokens_details.cached_tokens == second.prompt_tokens_details.cached_tokens


def test_no_caller_learns_of_anothers_prompt(server):
    callers = [
        None,
        PROXIED | {"Authorization": "Bearer " + "a" * 16},
        PROXIED | {"Authorization": "Bearer " + "b" * 16},
        PROXIED | {"Cookie": f"{VISITOR_COOKIE}={'c' * 16}"},
        PROXIED | {"Cookie": f"{VISITOR_COOKIE}={'d' * 16}"},
    ]
    assert [cached(server, "Bees", headers) for headers in callers] == [0] * 5
    assert all(cached(server, "Bees", headers) for headers in callers)


@pytest.mark.parametrize("headers", [PROXIED, PROXIED | {"Authorization": "Bearer EMPTY"}])
def test_visitors_who_cannot_be_told_apart_share_nothing(server, headers):
    assert [cached(server, "Ants", headers) for _ in range(2)] == [0, 0]


def test_kept_prompts_go_when_another_model_needs_room(server):
    cached(server, "Cats")
    assert engine_of(server.backend).prefixes.bytes_held
    server.backend.load(OWNER, ModelChoice(str(ORACLE / "llada"))).wait()
    assert engine_of(server.backend).prefixes.bytes_held == 0
    assert [bool(cached(server, "Cats")) for _ in range(2)] == [False, True]
