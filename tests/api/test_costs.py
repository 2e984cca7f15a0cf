"""What is refused is refused before it costs much, and what nobody reads is not kept."""

import gc
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import BytesIO

import pytest
from gradio.queueing import Queue
from PIL import Image, PngImagePlugin

from playground.api.guards import upload_quota
from playground.traces import decoding
from playground.traces.document import to_json
from playground.ui import sessions
from playground.ui import unread as unread_results
from playground.ui.endpoints import runs as endpoints
from tests.support.clients import http, post, unread
from tests.support.oracle import ORACLE, tiny
from tests.support.pipelines import folder
from tests.support.servers import Gate, engine_of, served, until


@pytest.fixture(scope="module")
def server():
    with served(
        model=[str(ORACLE / "llada")], image_model=str(folder("sd")), max_queue=8, max_steps=64
    ) as server:
        yield server


def png(size, mode="LA"):
    file = BytesIO()
    Image.new(mode, size).save(file, "png")
    return file.getvalue()


def edit(server, image, mask=None, **fields):
    files = {"image": ("a.png", image)} | ({"mask": ("b.png", mask)} if mask else {})
    return http.post(server.url + "v1/images/edits", files=files, data={"steps": 2, **fields})


def begin(server, name, **arguments):
    url = f"{server.url}gradio_api/call/v2/{name}"
    return f"{url}/{http.post(url, json=arguments).json()['event_id']}"


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "word " * 400_000},
        {"prompt": "[MASK]" * 300_000},
        {"canvas": "[MASK] " + "word " * 390_000},
    ],
    ids=["words", "masks", "canvas"],
)
def test_a_long_text_is_refused_after_one_look_at_its_start(server, monkeypatch, body):
    vocabulary, seen = engine_of(server.backend)._vocabulary, []
    tokenize = vocabulary._tokenize
    monkeypatch.setattr(
        vocabulary, "_tokenize", lambda text, **o: seen.append(len(text)) or tokenize(text, **o)
    )
    assert post(server, "v1/completions", n=8, **body).status_code == 400
    until(lambda: not server.service.jobs)
    assert 0 < sum(seen) < 50_000


def test_a_picture_is_not_unpacked_for_a_request_that_is_refused(server, monkeypatch):
    picture, small, unpacked = png((3000, 3000)), png((8, 8)), []
    monkeypatch.setattr(
        PngImagePlugin.PngImageFile, "load_prepare", lambda image: unpacked.append(image.size)
    )
    assert edit(server, picture, model="other").status_code == 404
    for fields in ({"steps": 65}, {"size": "33x32"}, {"mask": small}):
        assert edit(server, picture, **fields).status_code == 400
    with Gate(engine_of(server.backend)), unread(server, n=8, max_tokens=4):
        until(lambda: len(server.service.jobs) == 8)
        assert edit(server, picture).status_code == 429
    until(lambda: not server.service.jobs)
    assert unpacked == []


def test_large_pictures_are_unpacked_in_turn_and_small_ones_pass_them(server, monkeypatch):
    monkeypatch.setattr(decoding, "_LARGE", 32 * 32)
    prepare, unpacked = PngImagePlugin.PngImageFile.load_prepare, []
    monkeypatch.setattr(
        PngImagePlugin.PngImageFile, "load_prepare", lambda i: unpacked.append(i.size) or prepare(i)
    )
    with ThreadPoolExecutor() as callers:
        with decoding.turn_to_decode(10**6):
            waiting = [callers.submit(edit, server, png((40, 40), "L")) for _ in range(2)]
            until(lambda: len(server.service.jobs) == 2)
            assert edit(server, png((32, 32))).status_code == 200
            assert (40, 40) not in unpacked
        assert [call.result().status_code for call in waiting] == [200, 200]


def test_health_answers_while_a_fork_reads_its_trace(server, monkeypatch):
    reading, may_go_on, read = threading.Event(), threading.Event(), endpoints.from_document
    monkeypatch.setattr(
        endpoints, "from_document", lambda raw: (reading.set(), may_go_on.wait(), read(raw))[2]
    )
    trace = json.loads(to_json(tiny("llada").generate("Hi", length=4))) | {"model": "llada"}
    try:
        result = begin(server, "fork", trace=trace, step=1)
        until(reading.is_set)
        assert http.get(server.url + "health").status_code == 200
    finally:
        may_go_on.set()
    assert "event: complete" in http.get(result).text


def test_the_collector_rests_only_while_a_call_is_queued(server, monkeypatch):
    collecting, push = [], Queue.push
    monkeypatch.setattr(Queue, "push", lambda *a, **k: collecting.append(gc.isenabled()) or push(*a, **k))
    assert "event: complete" in http.get(begin(server, "generate", prompt="Hi", length=2)).text
    assert http.post(server.url + "gradio_api/queue/join", json=[]).status_code == 422
    assert (collecting, gc.isenabled()) == ([False], True)


@pytest.fixture
def kept(server, monkeypatch):
    """Gradio's sessions, once the server has next tidied them."""
    pages, forget = [], sessions.SessionTidier._forget_sessions
    monkeypatch.setattr(
        sessions.SessionTidier,
        "_forget_sessions",
        lambda self, busy: pages.append(self._page) or forget(self, busy),
    )
    page = until(lambda: next((page for page in pages if page.local_url == server.url), None))
    return page.state_holder.session_data


def test_calls_leave_few_sessions_and_no_arguments(server, kept):
    for name in ("generate", "image") * 4:
        assert "steps must be" in http.get(begin(server, name, prompt="a long prompt", steps=0)).text
    until(lambda: len(kept) == sessions._CALLS_KEPT)
    assert "a long prompt" not in str([session.config_values for session in kept.values()])


def test_a_closed_page_is_freed_and_an_open_one_is_not(server, kept, browser, monkeypatch):
    def pages():
        return [name for name, session in list(kept.items()) if session.state_data]

    monkeypatch.setattr(sessions, "_LONGEST_AWAY", timedelta(seconds=3))
    with browser.new_context() as context:
        context.new_page().goto(server.url)
        [first] = until(pages)
        with context.new_page() as second:
            second.goto(server.url)
            until(lambda: len(pages()) == 2)
        until(lambda: pages() == [first])
    until(lambda: not pages())


def test_a_result_that_nobody_reads_is_freed_in_time(server, monkeypatch):
    dropped, drop = [], unread_results.UnreadResults._drop
    monkeypatch.setattr(unread_results, "_KEPT", 0)
    monkeypatch.setattr(unread_results.UnreadResults, "_drop", lambda *a: drop(*a) or dropped.append(a[1]))
    result = begin(server, "generate", prompt="Hi", length=2)
    until(lambda: result.rpartition("/")[2] in dropped)
    assert "they were not being read" in http.get(result).text


def test_visitors_uploads_are_limited_for_each_and_in_all_but_the_owners_are_not(server, monkeypatch):
    def upload(**headers):
        files = {"files": ("a.png", os.urandom(400_000))}
        return http.post(server.url + "gradio_api/upload", files=files, headers=headers)

    def statuses(name):
        return [upload(Host="box", Cookie=f"playground-visitor={name}").status_code for _ in range(3)]

    monkeypatch.setattr(upload_quota, "FOR_ONE", 2**20)
    monkeypatch.setattr(upload_quota, "FOR_ALL", 1_400_000)
    assert (statuses("ann"), statuses("bob")) == ([200, 200, 413], [200, 413, 413])
    assert "Try again later" in upload(Host="box").json()["error"]["message"]
    assert upload().status_code == 200


def test_results_that_nobody_reads_are_dropped_oldest_first(server, monkeypatch):
    for name, value in {"_ROOM": 150_000, "_PATIENCE": 0, "_RECOUNT": 0}.items():
        monkeypatch.setattr(unread_results, name, value)
    ended, results = [], []
    monkeypatch.setattr(server.service, "on_finish", [ended.append])
    for _ in range(6):
        results.append(begin(server, "generate", prompt="Hi", length=8, early_stop=False))
        until(lambda: len(ended) == len(results))
    assert "event: complete" in http.get(results[-1]).text
    assert "they were not being read" in http.get(results[0]).text
