"""The `gpu` tests run without Gradio or Playwright, so the fixtures that need those import them."""

import atexit
import gc
import os
import shutil
import signal
import tempfile
from contextlib import closing

import pytest
import torch
from hypothesis import settings

import playground
from playground.models.catalogue import FALLBACK
from tests.support.hub import local_hub
from tests.support.oracle import ORACLE

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read as Triton is imported
# Servers that tests start must not write to the user's own history.
os.environ["PLAYGROUND_HISTORY"] = _history = tempfile.mkdtemp(prefix="playground-history-")
os.environ["PLAYGROUND_OPEN_BROWSER"] = "false"
atexit.register(shutil.rmtree, _history, ignore_errors=True)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background jobs ignore Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(100_000)  # importing the libraries makes millions of objects, and little garbage
atexit.register(gc.unfreeze)  # or Triton reports what is frozen as leaked


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA card"))


def pytest_runtest_logstart():
    """Each load and close of a model collects garbage. Let it pass over what earlier tests have kept."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture(scope="session")
def _shared_chromium():
    from tests.support.browser import Chromium

    with closing(Chromium()) as chromium:
        yield chromium


@pytest.fixture
def _chromium(_shared_chromium):
    with _shared_chromium.in_use() as chromium:
        yield chromium


@pytest.fixture
def browser(_chromium):
    """For a test that needs a context of its own."""
    return _chromium.browser


@pytest.fixture
def open_page(_chromium):
    """Opens the page in a tab. The test fails on an error in the console or a request to another host."""
    faults = []
    yield lambda url, ready=True: _chromium.open_page(url, faults, ready)
    assert faults == []


@pytest.fixture
def hub(tmp_path):
    with local_hub(tmp_path / "cache") as hub:
        yield hub
