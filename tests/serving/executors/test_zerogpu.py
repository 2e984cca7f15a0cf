"""The app as a ZeroGPU Space, with each run in a process that the real `spaces` client forks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from playground.data_uris import to_image
from tests.support import pipelines
from tests.support.clients import events, http, post, unread
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import cells, generate, set_number, status
from tests.support.servers import ROOT, free_port, until
from tests.support.zerogpu import SPENT, FakeScheduler

pytestmark = pytest.mark.slow

SETTINGS = {"length": 8, "steps": 4, "temperature": 1, "early_stop": False}


@pytest.fixture(scope="module")
def space():
    port = free_port()
    with FakeScheduler() as scheduler:
        variables = {
            "SYSTEM": "spaces",
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": scheduler.url,
            "GRADIO_SERVER_PORT": str(port),
            "PLAYGROUND_MODEL": f"{ORACLE / 'llada'},{ORACLE / 'dream'}",
            "PLAYGROUND_IMAGE_MODEL": str(pipelines.folder("sd")),
            "PLAYGROUND_DTYPE": "float32",
        }
        app = subprocess.Popen(
            [sys.executable, "-m", "tests.support.zerogpu"], cwd=ROOT, env=os.environ | variables
        )
        url = f"http://127.0.0.1:{port}/"

        def is_up():
            assert app.poll() is None
            with suppress(httpx.TransportError):
                return http.get(url + "health").json()["ok"]

        try:
            until(is_up, 180)
            client = Client(url, verbose=False, headers={"X-IP-Token": "visitor"})
            yield SimpleNamespace(url=url, scheduler=scheduler, pid=app.pid, client=client)
        finally:
            app.terminate()
            ended = app.wait(60)
            scheduler.shutdown()
    assert ended == 0


def ids(frames):
    return [frame["token_ids"] if isinstance(frame, dict) else frame.token_ids for frame in frames]


def test_every_model_is_on_the_gpu_before_the_first_request(space):
    assert len(space.scheduler.calls("/startup-report")) == 1
    models = space.client.predict(api_name="/models")
    assert [(model["loaded"], model["device"]) for model in models] == [(True, "cuda")] * 3


@pytest.mark.parametrize("model", ["llada", "dream"])
def test_a_run_in_another_process_gives_the_frames_of_a_local_one(space, model):
    frames = list(space.client.submit("Hi", model, **SETTINGS, api_name="/generate"))
    local = tiny(model).generate("Hi", **SETTINGS, seed=frames[-1]["settings"]["seed"])
    assert ids(frames) == ids(local.frames)
    assert (frames[-1]["text"], frames[-1]["model"]) == (local.text, model)
    worker = int(space.scheduler.calls("/allow")[-1]["pid"])
    assert psutil.Process(worker).ppid() == space.pid
    assert space.scheduler.calls("/schedule")[-1]["token"] == "visitor"


def test_a_fork_crosses_too(space):
    parent = space.client.predict("Hi", **SETTINGS, seed=1, with_trace=True, api_name="/generate")
    frames = list(space.client.submit(parent["trace"], 2, {"7": 40}, api_name="/fork"))
    local = tiny("llada").fork(tiny("llada").generate("Hi", **SETTINGS, seed=1), 2, {7: 40})
    assert ids(frames) == ids(local.frames)


def test_a_picture_crosses_too(space):
    last = space.client.predict("a cat", steps=2, seed=1, api_name="/image")
    local = pipelines.engine("sd").generate("a cat", steps=2, seed=1)
    assert pipelines.same([to_image(uri) for uri in last["images"]], local.images)


def test_a_route_uses_its_callers_quota_for_a_time_that_follows_the_request(space):
    for steps in (1, 256):
        reply = post(space, headers={"X-IP-Token": "caller"}, length=4, steps=steps, stream=True)
        assert events(reply.text)[-1]["choices"][0]["finish_reason"]
    short, long = space.scheduler.calls("/schedule")[-2:]
    assert short["token"] == long["token"] == "caller"
    assert int(short["durationSeconds"]) < int(long["durationSeconds"])


def test_a_spent_quota_is_a_429_in_zerogpus_words(space):
    reply = post(space, headers={"X-IP-Token": SPENT}, length=4, stream=True)
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "no_gpu")
    assert "3s left" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"length": 257}, "length must be at most 256 on this server"),
        ({"canvas": "[MASK]", "length": 2}, "The canvas sets length"),
        ({"quantization": "int8"}, r"quantization is none on this server\. Leave it out\."),
        ({"model": str(ORACLE / "sdar")}, r"not served here\. Choose llada or dream\."),
    ],
)
def test_what_is_refused_costs_no_quota(space, asked, message):
    before = len(space.scheduler.calls("/schedule"))
    with pytest.raises(AppError, match=message):
        space.client.predict("Hi", **asked, api_name="/generate")
    assert len(space.scheduler.calls("/schedule")) == before


def test_a_client_that_leaves_gives_the_gpu_back(space):
    with unread(space, length=200, block_length=1, stream=True) as connection:
        connection.recv(1)
    until(lambda: 'outcome="cancelled"} 1' in http.get(space.url + "metrics").text)
    assert space.scheduler.calls("/release")[-1]["fail"] == "false"


def test_a_worker_that_is_cut_off_fails_its_request_alone(space):
    with unread(space, length=200, block_length=1, stream=True) as connection:
        received = connection.recv(1)
        psutil.Process(int(space.scheduler.calls("/allow")[-1]["pid"])).kill()
        while b"[DONE]" not in received:
            received += connection.recv(65536)
    assert b"GPU task aborted" in received
    assert post(space, length=2).status_code == 200


def test_the_page_generates_and_inspects(space, open_page):
    page = open_page(space.url)
    expect(page.get_by_label("Quantization").first).to_be_hidden()
    set_number(page, "Length", 4)
    generate(page, "Hi")
    expect(status(page)).to_contain_text("Finished")
    cells(page, "final").first.click()
    expect(page.locator(".candidate").first).to_be_visible()
    page.get_by_role("tab", name="Compare").click()
    expect(page.get_by_role("button", name=" against ")).to_have_count(2)  # without int8 and the baseline


def test_requests_at_once_each_get_a_new_worker(space):
    space.scheduler.idle, before = False, len(space.scheduler.calls("/allow"))
    with ThreadPoolExecutor(6) as callers:
        replies = list(callers.map(lambda seed: post(space, **SETTINGS, seed=seed).json(), range(6)))
    texts = [tiny("llada").generate("Hi", **SETTINGS, seed=seed).text for seed in range(6)]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == texts
    assert len(space.scheduler.calls("/allow")) == before + 6
