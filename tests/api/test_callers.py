"""Who counts as the owner of a server on loopback, and which sites may post to it."""

import json
import re
import shutil

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from playground.engines.base import Request
from playground.serving.addresses import is_addressed_to_loopback
from playground.serving.registry import OWNER, ModelChoice
from tests.support.clients import CHAT, http, post
from tests.support.oracle import ORACLE
from tests.support.servers import served

FRIEND, STRANGER = "https://friend.example", "https://stranger.example"
FOREIGN = {"Host": "stranger.example"}
MOE, DREAM = str(ORACLE / "llada-moe"), str(ORACLE / "dream")


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_ROOT_PATH", "/lab")
        with served(model=[str(ORACLE / "llada")], cors_origin=[FRIEND]) as server:
            patch.undo()
            yield server


def call(server, name, headers, **arguments):
    """The whole stream of a Gradio endpoint, as text."""
    url = f"{server.url}gradio_api/call/v2/{name}"
    event = http.post(url, json=arguments, headers=headers).json()["event_id"]
    return http.get(f"{url}/{event}", headers=headers).text


def test_only_a_loopback_name_without_a_proxy_is_local():
    local = ["localhost", "LOCALHOST:7860", "127.0.0.1:1", "127.0.0.2", "[::1]:7860"]
    foreign = ["", "box", "localhost.stranger.example", "127.0.0.1.example", "0.0.0.0", "[", "localhost:x"]
    assert [host for host in local + foreign if is_addressed_to_loopback({"host": host})] == local
    for name in ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "origin"):
        assert not is_addressed_to_loopback({"host": "localhost", name: "stranger.example"})


@pytest.mark.parametrize("headers", [FOREIGN, {"X-Forwarded-For": "192.0.2.1"}], ids=["host", "proxy"])
def test_a_remote_caller_gets_the_served_models_and_no_path(server, hub, headers):
    server.backend.load(OWNER, ModelChoice(MOE)).wait()  # the owner's
    for model in (MOE, DREAM, "owner/name"):
        assert "is not served here" in call(server, "generate", headers, prompt="Hi", model=model)
        assert "is not served here" in call(
            server, "sweep", headers, prompt="Hi", model=model, vary={"steps": [1]}
        )
        assert post(server, headers=headers, model=model).status_code == 404
    assert "would convert" in call(server, "generate", headers, prompt="Hi", quantization="q8_0")
    assert hub.requests == []

    answer = call(server, "generate", headers, prompt="Hi", length=2, with_trace=True)
    listed = call(server, "models", headers)
    swept = call(server, "sweep", headers, prompt="Hi", length=2, vary={"steps": [1]})
    assert all("event: complete" in text and "llada" in text for text in (answer, listed, swept))
    pages = [http.get(server.url + path, headers=headers).text for path in ("", "config", "gradio_api/info")]
    assert [
        text for text in (answer, listed, swept, *pages) if str(ORACLE) in text or "llada-moe" in text
    ] == []
    assert post(server, headers=headers, max_tokens=2).json()["model"] == "llada"
    assert MOE in call(server, "models", {})


def test_the_owner_may_name_over_http_what_the_page_has_loaded(server, copy_of):
    folder = str(copy_of("dream"))
    assert post(server, model=folder, max_tokens=2).status_code == 404
    assert "event: complete" in call(
        server, "generate", {}, prompt="Hi", model=folder, quantization="int8", length=2
    )
    for asked in ({"quantization": "int8"}, {}):
        reply = post(server, "generate", prompt="Hi", model=folder, length=2, **asked)
        assert reply.json()["model"] == folder
    loaded = server.backend.registry.loaded_for(OWNER)
    assert [spec.options.quantization for spec in loaded if spec.name == folder] == ["int8"]
    assert post(server, model=folder, quantization="int4").status_code == 400
    assert post(server, headers=FOREIGN, model=folder, quantization="int8").status_code == 404

    assert post(server, quantization="int8", max_tokens=2).status_code == 400
    server.backend.submit(OWNER, Request("Hi", {"length": 2}), ModelChoice(quantization="int8")).wait()
    assert post(server, quantization="int8", max_tokens=2).status_code == 200
    assert post(server, headers=FOREIGN, quantization="int8", max_tokens=2).status_code == 400
    assert "event: complete" in call(server, "generate", FOREIGN, prompt="Hi", quantization="int8", length=2)
    assert post(server, headers=FOREIGN, quantization="int8", max_tokens=2).status_code == 200


def upload(server, headers):
    return http.post(server.url + "gradio_api/upload", files={"files": ("a.txt", b"a")}, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": STRANGER},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{FRIEND}.stranger.example"},
        {"Origin": "http://["},
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": "https://box", "Host": "box", "Sec-Fetch-Site": "same-site"},
    ],
    ids=json.dumps,
)
def test_another_site_cannot_post(server, headers):
    for path in ("v1/images/edits", "gradio_api/upload", "gradio_api/queue/join", CHAT, ""):
        reply = http.post(server.url + path, files={"files": ("a.txt", b"a")}, headers=headers)
        assert (reply.status_code, "--cors-origin" in reply.json()["error"]["message"]) == (403, True)
    assert http.get(server.url, headers=headers).status_code == 200  # a link, or a frame


def test_the_page_itself_a_proxy_an_app_and_a_named_site_can_post(server):
    for headers in [
        {},
        {"Origin": server.url.rstrip("/")},
        {"Origin": FRIEND, "Sec-Fetch-Site": "cross-site"},
        {"Origin": "https://lab.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://lab.example:8080", "Host": "lab.example"},
        {"Origin": "http://lab.example:8080", "X-Forwarded-Host": "lab.example:8080, inner"},
        {"Origin": "app://editor"},
    ]:
        assert upload(server, headers).status_code == 200, headers


def test_the_openapi_page_finds_its_files_under_a_prefix(server):
    named = re.findall(r"""["'](/lab/[^"']+)["']""", http.get(server.url + "docs").text)
    assert "/lab/static-offline-docs/swagger-ui-bundle.js" in named
    for path in named:
        for sent in (path.removeprefix("/lab/"), path.removeprefix("/")):  # a proxy may strip it or not
            assert http.get(server.url + sent).status_code == 200


def test_a_public_space_serves_any_site_and_a_moved_folder_is_no_download(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYSTEM", "spaces")
    hub.folders["m/x"] = ORACLE / "llada"
    shutil.copytree(ORACLE / "dream", "m/x")
    with served(model=[DREAM, "m/x"], host="127.0.0.1") as space:
        assert upload(space, {"Origin": STRANGER, "Sec-Fetch-Site": "cross-site"}).status_code == 200

        shutil.move("m/x", "moved")
        reply = post(space, model="x", max_tokens=2)
        assert (reply.status_code, "is not there" in reply.text, hub.requests) == (503, True, [])
        client = Client(space.url, verbose=False, analytics_enabled=False)
        with pytest.raises(AppError, match="is not there"):
            client.predict("Hi", model="m/x", api_name="/generate")
        client.close()
        shutil.move("moved", "m/x")
        assert post(space, model="x", max_tokens=2).status_code == 200
