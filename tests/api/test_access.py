"""The key, CORS, and what callers on other machines may name and see."""

import openai
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from tests.support.clients import CHAT, HI, http, openai_client, post
from tests.support.oracle import ORACLE
from tests.support.pages import generate, press
from tests.support.servers import served, until

KEY, FRIEND = "s3cret key+&", "https://friend.example"
KEYED = {"Authorization": f"Bearer {KEY}"}
LLADA, DREAM = str(ORACLE / "llada"), str(ORACLE / "dream")


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """A server for other machines. Its second model is an empty folder."""
    models = [LLADA, str(tmp_path_factory.mktemp("broken", numbered=False))]
    with served(model=models, host="0.0.0.0", api_key=KEY, cors_origin=[FRIEND]) as server:
        yield server


def test_only_the_health_routes_are_open(public):
    closed = ["", "config", "docs", "openapi.json", "metrics", "v1/models", "gradio_api/info", "theme.css"]
    for path in [*closed, "gradio_api/startup-events"]:
        assert http.get(public.url + path).status_code == 401
        assert http.get(public.url + path, headers={"X-API-Key": KEY[:-1]}).status_code == 401
        assert http.get(public.url + path, headers=KEYED).status_code == 200
    assert http.post(public.url + "gradio_api/queue/join", json={}).status_code == 401
    assert [http.get(public.url + path).status_code for path in ("health", "healthz")] == [200, 200]
    with pytest.raises(openai.AuthenticationError):
        openai_client(public, "wrong").chat.completions.create(model="llada", messages=HI)
    assert (
        openai_client(public, KEY).chat.completions.create(model="llada", messages=HI, max_tokens=2).choices
    )


def test_the_page_asks_for_the_key_and_shows_no_path(public, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(public.url)
        for typed in ("wrong", KEY):
            page.get_by_label("API key").fill(typed)
            press(page, "Unlock")
            if typed != KEY:
                expect(page.get_by_role("alert")).to_have_text("That is not the key.")
        expect(page.locator(".model-line").first).to_contain_text("llada · CPU")
        generate(page, "Hi")
        expect(page.locator(".snippets pre")).to_contain_text("Bearer $PLAYGROUND_API_KEY")
        for secret in (str(ORACLE), "s3cret"):
            assert secret not in page.content() + page.request.get(public.url + "config").text()
        hidden = {cookie["name"].rstrip("0123456789"): cookie["httpOnly"] for cookie in context.cookies()}
        assert hidden == {"playground-key-": True, "playground-visitor": False}


def test_gradio_client_gets_only_the_served_models_and_no_conversion(public, hub):
    client = Client(public.url, headers=KEYED, verbose=False, analytics_enabled=False)
    assert [model["name"] for model in client.predict(api_name="/models")] == ["llada", "broken"]
    assert client.predict("Hi", length=2, api_name="/generate")["model"] == "llada"
    for arguments, message in [
        ({"model": DREAM}, "is not served here"),
        ({"model": "owner/name"}, "is not served here"),
        ({"quantization": "q8_0"}, "would convert the model"),
        ({"model": "broken"}, "^broken is not a whole model"),
    ]:
        with pytest.raises(AppError, match=message):
            client.predict("Hi", **arguments, api_name="/generate")
    assert hub.downloads == []


def test_a_served_model_that_cannot_load_is_a_503_without_its_path(public):
    reply = post(public, headers=KEYED, model="broken")
    assert reply.status_code == 503
    assert reply.json()["error"]["message"].startswith("broken is not a whole model")


@pytest.mark.parametrize("path", [CHAT, "gradio_api/queue/join", "config"])
def test_cors_is_closed_but_for_the_origins_named(public, tiny_server, path):
    def admitted(server, origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        preflight = http.options(server.url + path, headers={"Origin": origin, **asking})
        reply = http.get(server.url + path, headers={"Origin": origin, **KEYED})
        return [r.headers.get("Access-Control-Allow-Origin") for r in (preflight, reply)]

    assert admitted(public, FRIEND) == [FRIEND, FRIEND]
    assert admitted(public, "https://other.example") == [None, None]
    assert admitted(tiny_server, "http://localhost:3000") == [None, None]


def test_a_503_while_loading_and_then_any_model_if_allowed(hub):
    hub.folders |= {"test/llada": ORACLE / "llada", "test/moe": ORACLE / "llada-moe"}
    hub.weights_may_flow.clear()
    with served(model=["test/llada", "test/moe"], allow_any_model=True, wait=False) as server:
        early = post(server, max_tokens=2)
        assert (early.status_code, early.json()["error"]["code"]) == (503, "model_not_ready")
        assert "Retry-After" in early.headers
        hub.weights_may_flow.set()
        until(lambda: post(server, max_tokens=2).status_code == 200)
        until(lambda: hub.downloads.count("model.safetensors") == 2)  # unasked, so that no request has to
        assert http.get(server.url + "v1/models/test/llada").json()["id"] == "test/llada"
        assert post(server, model=DREAM, n_blocks=1, steps=1).json()["model"] == DREAM
        assert post(server, model="test/absent").status_code == 404
