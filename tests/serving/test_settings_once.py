"""Whichever way a request comes, its settings are checked once and resolved once, caps included."""

import pytest
from gradio_client import Client

from playground.engines.images.resolver import ImageResolver
from playground.engines.text.resolver import TextResolver
from playground.serving.registry import OWNER, ModelChoice
from playground.settings.images import ImageSettings
from playground.settings.text import TextSettings
from tests.support import pipelines
from tests.support.clients import post
from tests.support.oracle import ORACLE, tiny
from tests.support.servers import served

ONCE = ["check", "resolve", "build"]  # what was given; then the whole settings, inside the resolver


@pytest.fixture(scope="module")
def capped():
    models = {"model": [str(ORACLE / "llada")], "image_model": str(pipelines.folder("ddpm"))}
    with served(**models, max_length=12, max_steps=3) as server:
        server.backend.load(OWNER, ModelChoice(kind="image")).wait()
        yield server, Client(server.url, verbose=False, analytics_enabled=False)


@pytest.fixture
def calls(capped, monkeypatch):
    calls = []

    def count(owner, method, label):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *a, **k: calls.append(label()) or original(*a, **k))

    tiny("llada"), pipelines.engine("ddpm")  # loaded before the count begins
    for settings, resolver in ((TextSettings, TextResolver), (ImageSettings, ImageResolver)):
        count(settings, "__init__", lambda: "build" if "resolve" in calls else "check")
        count(resolver, "resolve", lambda: "resolve")
    return calls


@pytest.mark.parametrize("settings", [{"temperature": 1, "steps": 2}, {"canvas": "A [MASK*4]."}])
def test_for_text(capped, calls, settings):
    server, client = capped
    for send in (
        lambda: tiny("llada").generate("Hi", **settings),
        lambda: post(server, **settings).raise_for_status(),
        lambda: post(server, "generate", prompt="Hi", **settings).raise_for_status(),
        lambda: client.predict("Hi", **settings, api_name="/generate"),
    ):
        calls.clear()
        send()
        assert calls == ONCE


def test_for_pictures(capped, calls):
    server, client = capped
    for send in (
        lambda: pipelines.engine("ddpm").generate(steps=1),
        lambda: post(server, "v1/images/generations", seed=1).raise_for_status(),
        lambda: client.predict(seed=1, api_name="/image"),
    ):
        calls.clear()
        send()
        assert calls == ONCE
