"""Callers that crowd, leave, stall or meet a failure."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import openai
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from prometheus_client.parser import text_string_to_metric_families

from playground import PlaygroundError
from playground.api.text.canvas import StreamedCanvas
from playground.serving.registry import OWNER, ModelChoice
from tests.support.clients import CHAT, HI, events, http, openai_client, post, unread
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import ROOT, Gate, engine_of, free_port, until


@pytest.fixture
def server(tiny_server):
    yield tiny_server
    until(lambda: not tiny_server.service.jobs)


@pytest.fixture
def configure(server, monkeypatch):
    service = server.service
    return lambda **changes: monkeypatch.setattr(
        service, "options", service.options.model_copy(update=changes)
    )


def metric(server, name, **labels):
    families = text_string_to_metric_families(http.get(server.url + "metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(
        s.value for s in samples if s.name == f"playground_{name}" and s.labels.items() >= labels.items()
    )


def test_text_is_sent_as_it_is_committed(server):
    create = openai_client(server).chat.completions.create
    options = {"max_tokens": 8, "stream": True, "extra_body": {"order": "left_to_right"}}
    first = next(frame for frame in tiny("llada").stream(HI, length=8, order="left_to_right") if frame.text)
    with Gate(engine_of(server.backend)) as gate, create(model="llada", messages=HI, **options) as stream:
        gate.allow(first.step)
        assert next(filter(None, (chunk.choices[0].delta.content for chunk in stream))) == first.text
        assert len(gate.batches) == first.step < 8


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_runs_within_one_step(server, stream):
    with Gate(engine_of(server.backend)) as gate:
        with unread(server, stream=stream, n=2):
            until(lambda: gate.waiting)
            jobs = server.service.jobs
        until(lambda: all(job.cancelled for job in jobs))
    assert [job.wait().finish_reason for job in jobs] == ["cancelled"] * 2
    assert max(job.trace.usage.forward_passes for job in jobs) == 1


def test_a_client_that_stops_reading_holds_up_nobody_and_its_chunks_are_not_made(server, monkeypatch):
    made, apply = [], StreamedCanvas.apply
    monkeypatch.setattr(StreamedCanvas, "apply", lambda canvas, frame: made.append(apply(canvas, frame)))
    monkeypatch.setattr("playground.api.text.canvas.NOISE", "?" * 50_000)  # soon fills the sockets' buffers
    with Gate(engine_of(server.backend)) as gate, unread(server, stream=True, frames=True, length=64):
        [job] = until(lambda: server.service.jobs)
        gate.open()
        assert len(job.wait().frames) == 65
        for _ in range(10):
            assert post(server, max_tokens=2).status_code == 200
        assert len(made) < 16


def test_a_full_queue_is_a_429_and_health_and_metrics_still_answer(server, configure):
    configure(max_queue=3)
    passes, cancelled = (
        metric(server, "forward_passes_total"),
        metric(server, "runs_total", outcome="cancelled"),
    )
    with Gate(engine_of(server.backend)) as gate:
        with unread(server, n=2):
            until(lambda: gate.waiting and metric(server, "runs_running") == 2)
            refused = post(server, n=2)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
            assert (len(server.service.jobs), post(server, n=4).status_code) == (2, 400)
            assert http.get(server.url + "health").json() == {"status": "ok", "ok": True, "model": "llada"}
        until(lambda: all(job.cancelled for job in server.service.jobs))
    until(lambda: metric(server, "runs_total", outcome="cancelled") == cancelled + 2)
    assert metric(server, "forward_passes_total") == passes + gate.batches[0]
    assert metric(server, "model_memory_bytes") >= engine_of(server.backend).info.bytes_held
    timed = metric(server, "run_seconds_count")
    post(server, max_tokens=2)
    until(lambda: metric(server, "run_seconds_count") == timed + 1)


def test_a_request_past_the_timeout_ends_even_in_mid_step(server, configure):
    configure(timeout=1000)
    with (
        ThreadPoolExecutor() as threads,
        Gate(engine_of(server.backend)) as gate,
        http.stream("POST", server.url + CHAT, json={"messages": HI, "stream": True}) as streamed,
    ):
        plain = threads.submit(post, server)
        until(lambda: gate.waiting and metric(server, "runs_running") == 2)
        jobs = server.service.jobs
        for job in jobs:
            job._created -= 1000
        assert (plain.result().status_code, plain.result().json()["error"]["code"]) == (504, "timeout")
        assert events(streamed.read().decode())[-1]["error"]["code"] == "timeout"
    until(lambda: all(job.done for job in jobs))
    assert max(job.trace.usage.forward_passes for job in jobs) == 1


def test_a_model_that_raises_fails_only_the_requests_in_that_step(server, monkeypatch):
    engine, client = engine_of(server.backend), openai_client(server)
    monkeypatch.setattr(engine, "max_batch", 3)
    steps, predict = count(1), engine._denoiser.predict

    def fail_once(queries):
        if next(steps) == 2:
            raise OSError("/secret/weights")
        return predict(queries)

    def admitted():
        return sum(job.status.message.startswith(("Generating", "Waiting")) for job in server.service.jobs)

    def stream():
        return list(client.chat.completions.create(model="llada", messages=HI, max_tokens=8, stream=True))

    calls = [
        stream,
        lambda: post(server, max_tokens=8),
        lambda: post(server, "generate", prompt="Hi", length=8, stream=True),
        lambda: post(server, max_tokens=8),
    ]
    monkeypatch.setattr(engine._denoiser, "predict", fail_once)
    with ThreadPoolExecutor(4) as threads, Gate(engine) as gate:
        futures = []
        for call in calls:
            futures.append(threads.submit(call))
            until(lambda: gate.waiting and admitted() == len(futures))
    with pytest.raises(openai.APIError, match="Generating failed with OSError"):
        futures[0].result()
    plain, generated, waiting = (future.result() for future in futures[1:])
    assert (plain.status_code, events(generated.text)[-1]["event"]) == (500, "error")
    assert "secret" not in plain.text + generated.text
    assert waiting.json()["choices"][0]["message"]["content"] == tiny("llada").generate(HI, length=8).text


def test_a_step_that_fails_with_an_explanation_is_still_the_servers_fault(server, monkeypatch):
    def fail(queries):
        raise PlaygroundError("The memory ran out.")

    monkeypatch.setattr(engine_of(server.backend)._denoiser, "predict", fail)
    reply = post(server)
    assert (reply.status_code, reply.json()["error"]["message"]) == (500, "The memory ran out.")


def test_32_mixed_callers_get_their_own_answer_or_a_clean_refusal(server, configure):
    configure(max_queue=24)
    client, gradio = openai_client(server), Client(server.url, verbose=False, analytics_enabled=False)
    cases = [(("llada", "dream")[seed % 2], f"Question {seed}", seed) for seed in range(32)]
    settings = {"length": 12, "temperature": 1, "early_stop": False}
    refused = []

    def call(model, prompt, seed):
        messages, way = [{"role": "user", "content": prompt}], seed // 2 % 4
        options = {"model": model, "messages": messages, "seed": seed, "extra_body": settings}
        try:
            if way == 0:
                return client.chat.completions.create(**options).choices[0].message.content
            if way == 1:
                return gradio.predict(prompt, model, seed=seed, **settings, api_name="/generate")["text"]
            with client.chat.completions.create(stream=True, **options) as stream:
                if way == 2:
                    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)
                until(lambda: opened)
                return None  # leaves midway
        except (openai.RateLimitError, AppError) as error:
            assert "The queue is full" in str(error)
            refused.append(seed)
            return None

    server.backend.load(OWNER, ModelChoice("dream")).wait()
    opened = False
    with ThreadPoolExecutor(32) as threads:
        with Gate(engine_of(server.backend)), Gate(engine_of(server.backend, "dream")):
            futures = [threads.submit(call, *case) for case in cases]
            until(lambda: len(refused) == 8)
            opened = True
        answers = [future.result() for future in futures]
    for (model, prompt, seed), answer in zip(cases, answers, strict=True):
        if seed not in refused and seed // 2 % 4 != 3:
            assert answer == tiny(model).generate(prompt, seed=seed, **settings).text
    until(lambda: metric(server, "runs_running") + metric(server, "runs_waiting") == 0)


@pytest.mark.slow
def test_sigterm_ends_an_open_stream_with_an_error_event():
    port = free_port()
    url, body = f"http://127.0.0.1:{port}/", {"model": "mine", "messages": HI, "max_tokens": 2}

    def answered():
        try:
            return http.post(url + CHAT, json=body).status_code == 200
        except httpx.TransportError:
            return False

    # The cooldown keeps the second request open for as long as the test needs.
    flags = f"--port {port} --served-model-name mine --cooldown 3600".split()
    command = [sys.executable, "-m", "playground", "--model", str(ORACLE / "llada"), *flags]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as app:
        try:
            until(answered, 120)
            with http.stream("POST", url + CHAT, json=body | {"stream": True}) as stream:
                app.send_signal(signal.SIGTERM)
                assert events(stream.read().decode())[-1]["error"]["code"] == "shutting_down"
            assert "Traceback" not in app.communicate(timeout=60)[1]
        finally:
            app.kill()
    assert app.returncode == 0
