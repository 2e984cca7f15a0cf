"""A real server with two replicas on a local Ray cluster."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from ipaddress import ip_address

import pytest
from gradio_client import Client

import playground
from playground import data_uris
from playground.sampling.plugins import load_plugins
from playground.traces.files import from_document
from tests.support import pipelines
from tests.support.adapters import image_adapter, text_adapter
from tests.support.clients import CHAT, HI, events, http, post
from tests.support.oracle import ORACLE
from tests.support.replicas import (
    PLUGIN,
    ServerProgram,
    check_nothing_left,
    have_ended,
    loopback_alone,
    steps_in,
)
from tests.support.rules import temporary_rules
from tests.support.servers import until

pytestmark = pytest.mark.slow
DREAM = ORACLE / "dream"
RUN = {"length": 16, "block_length": 4, "steps": 16, "temperature": 1, "early_stop": False}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    (folder / "plugin.py").write_text(PLUGIN)
    text_adapter(folder / "lora")
    image_adapter(folder / "style.safetensors", pipelines.plain("sd"))
    return folder


@pytest.fixture(scope="module")
def one_process(files):
    with temporary_rules(), playground.load(DREAM, device="cpu", adapter=files / "lora") as engine:
        load_plugins([files / "plugin.py"])
        yield engine


@pytest.fixture(scope="module")
def _server(files):
    models = ["--model", DREAM, "--adapter", files / "lora", "--plugin", files / "plugin.py"]
    models += ["--image-model", pipelines.folder("sd"), "--image-adapter", files / "style.safetensors"]
    with loopback_alone() as alone, closing(ServerProgram(files / "log", "--replicas", 2, *models)) as server:
        server.is_alone = alone
        yield server
        children = server.children
        server.close()
        assert server.process.poll() == 0
        until(lambda: have_ended(children))


@pytest.fixture
def server(_server):
    _server.wait_for(ok=True, replicas=2)
    return _server


@pytest.fixture
def client(server):
    with closing(Client(server.url, verbose=False, analytics_enabled=False)) as client:
        yield client


def watched(folder, **options):
    return {**RUN, "rule": "watched", "rule_options": {"folder": str(folder), **options}}


def test_health_and_metrics_count_the_replicas(server):
    assert server.health() == {
        "status": "ok",
        "ok": True,
        "model": "dream",
        "replicas": 2,
        "replicas_wanted": 2,
    }
    assert [server.metric(name) for name in ("replicas", "replicas_wanted")] == [2, 2]
    assert len(server.replicas) == 2


def test_the_cluster_keeps_to_loopback_and_out_of_the_log(server):
    sockets = [one for process in server.children for one in process.net_connections("inet")]
    listening = {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == "LISTEN"}
    assert listening
    assert all(ip_address(address).is_loopback for address in listening)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in server.children)
    assert [word for word in ("INFO", "Deprecat", "\x1b") if word in server.log.read_text()] == []


def test_the_cluster_sends_nothing_out(server):
    check_nothing_left(server.is_alone)


@pytest.mark.parametrize(
    "settings",
    [{}, {"cache": "dual"}, {"regex": "[a-z]{3,6}"}, {"canvas": "a[MASK*1..4]b", "length": None}, "plugin"],
    ids=str,
)
def test_seeded_text_equals_one_processs(server, one_process, settings, tmp_path):
    settings = watched(tmp_path) if settings == "plugin" else RUN | settings
    with ThreadPoolExecutor() as pool:
        replies = pool.map(
            lambda seed: post(server, "generate", prompt="Hi", seed=seed, **settings), range(6)
        )
    for seed, reply in enumerate(replies):
        expected = one_process.generate("Hi", seed=seed, **settings)
        assert reply.json()["full_token_ids"] == expected.frames[-1].token_ids
        assert reply.json()["usage"] == expected.usage


def test_seeded_pictures_equal_one_processs(server, files):
    settings = {"steps": 3, "seed": 5, "width": 32, "height": 32}
    reply = post(server, "v1/images/generations", prompt="a cat", **settings).json()
    picture = data_uris.to_image("data:image/png;base64," + reply["data"][0]["b64_json"])
    with playground.load(pipelines.folder("sd"), device="cpu", adapter=files / "style.safetensors") as engine:
        assert pipelines.same([picture], engine.generate("a cat", **settings).images)


def test_a_fork_equals_one_processs(client, one_process):
    parent = client.predict("Hi", seed=1, with_trace=True, **RUN, api_name="/generate")["trace"]
    fork = client.predict(parent, 6, {"12": "a"}, [0], api_name="/fork")
    expected = one_process.fork(from_document(parent), 6, pin={12: "a"}, remask=[0])
    assert fork["token_ids"] == expected.frames[-1].token_ids


def test_refusals_arrive_in_their_own_words(server):
    refusal = post(server, length=8000)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "length")
    assert "context" in refusal.json()["error"]["message"]


def test_frames_arrive_live_and_leaving_ends_the_run_with_its_step(server, tmp_path):
    cancelled = 'runs_total{kind="text",outcome="cancelled"}'
    before = server.metric(cancelled)
    body = {"prompt": "Hi", "stream": True, "seed": 0, **watched(tmp_path, waits_at=3)}
    try:
        with http.stream("POST", server.url + "generate", json=body) as stream:
            snapshots = (json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: "))
            assert next(one for one in snapshots if one["nfe"] == 3)["finished"] is False
        until(lambda: server.metric(cancelled) > before)
        time.sleep(2)  # nothing tells when the replica has heard
    finally:
        (tmp_path / "go").touch()
    with ThreadPoolExecutor() as pool:  # whole runs on both replicas, beside which it would have gone on
        assert {reply.status_code for reply in pool.map(lambda _: post(server, **RUN), range(8))} == {200}
    assert [step for _, _, step in steps_in(tmp_path)] == [0, 1, 2, 3]


def test_a_sweep_on_the_server_has_a_run_on_each_replica_at_once(server, client, tmp_path):
    settings = watched(tmp_path, waits_at=1)
    job = client.submit("Hi", vary={"seed": [1, 2, 3]}, expected="a", **settings, api_name="/sweep")
    try:
        until(
            lambda: server.metric("runs_running") + server.metric("runs_waiting") == 2 and steps_in(tmp_path)
        )
    finally:
        (tmp_path / "go").touch()
    until(job.done)
    assert job.outputs()[-1]["status"] == "Finished 3 of 3 runs"


def test_the_runs_of_a_killed_replica_go_on_from_their_last_frames(server, one_process, tmp_path):
    def stream(seed):
        more = {"seed": seed, "logprobs": True, "top_logprobs": 2, "stream": True}
        with http.stream("POST", server.url + CHAT, json={"messages": HI, **settings, **more}) as reply:
            return [event["choices"][0] for event in events(reply.read().decode()) if event["choices"]]

    def listed_tokens(choices):
        entries = (entry for choice in choices for entry in (choice.get("logprobs") or {}).get("content", []))
        return [[entry["token"], *(other["token"] for other in entry["top_logprobs"])] for entry in entries]

    settings = watched(tmp_path, waits_at=9)
    with ThreadPoolExecutor() as pool:
        try:
            streams = pool.map(stream, range(6))
            victim, moved, _ = until(
                lambda: next((note for note in steps_in(tmp_path) if note[2] == 9), None)
            )
            time.sleep(2)  # for its frames to arrive
            next(replica for replica in server.replicas if replica.pid == victim).kill()
            server.wait_for(ok=True, replicas=1, replicas_wanted=2)
        finally:
            (tmp_path / "go").touch()
    elsewhere = [step for process, seed, step in steps_in(tmp_path) if seed == moved and process != victim]
    assert elsewhere == list(range(8, 16))  # the rule is shown its own block again, and no earlier one
    for seed, choices in enumerate(streams):
        expected = one_process.generate(HI, seed=seed, **settings)
        assert "".join(choice["delta"].get("content") or "" for choice in choices) == expected.text
        assert listed_tokens(choices) == listed_tokens(stream(seed))
    server.wait_for(replicas=2)


def test_a_picture_whose_replica_is_killed_ends_with_the_cause(server, client):
    settings = {"steps": 900, "width": 64, "height": 64}
    job = client.submit("a cat", **settings, api_name="/image")
    until(lambda: len(job.outputs()) > 2, 200)
    for replica in server.replicas:
        replica.kill()
    until(job.done)
    assert "cannot be resumed. Send it again." in str(job.exception())
    assert server.wait_for(replicas=0)["ok"] is False
    refusal = post(server, **RUN)
    assert (refusal.status_code, "No replica is running" in refusal.text) == (503, True)
    assert client.predict("Hi", **RUN, api_name="/generate")["finish_reason"]  # it waits for a replacement
