"""The `gpu` tests run without Gradio or Playwright, so the fixtures that need those import them."""

import os
import shutil
import signal

import pytest
import torch
from hypothesis import settings

import playground
from playground.catalog import FALLBACK
from tests.support.hub import local_hub
from tests.support.oracle import ORACLE

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read as Triton is imported
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA card"))


@pytest.fixture(scope="session")
def modernbert():
    return playground.load(FALLBACK.name, device="cpu")


@pytest.fixture
def copy_of(tmp_path):
    """A tiny checkpoint that the test may damage."""
    return lambda folder, name=None: shutil.copytree(ORACLE / folder, tmp_path / (name or folder))


@pytest.fixture(scope="session")
def trained_server():
    from tests.support.servers import served

    with served(model=[FALLBACK.name]) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_server():
    from tests.support.servers import served

    with served(model=[str(ORACLE / "llada"), str(ORACLE / "dream")]) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def open_page(browser):
    """Opens the page in a tab. The test fails on an error in the console or a request to another host."""
    from playwright.sync_api import expect

    context = browser.new_context(viewport={"width": 1360, "height": 900})
    context.set_default_timeout(60_000)
    faults = []

    def open_at(url, ready=True):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        local = (url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
        page.goto(url)
        if ready:
            expect(page.locator(".examples button:not(.recorded)").first).to_be_visible()
        return page

    yield open_at
    context.close()
    assert faults == []


@pytest.fixture
def hub(tmp_path):
    with local_hub(tmp_path / "cache") as hub:
        yield hub
