"""The seam for executors: the page and the routes work on one that gives out nothing but pickles."""

import logging
import pickle

import pytest
from playwright.sync_api import expect

from playground import engines
from playground.serving.executors import relay
from playground.serving.executors.base import Executor, ModelKey, load_as
from playground.settings.loading import LoadOptions
from tests.support.clients import post
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import cells, generate, set_number, status
from tests.support.servers import served

LLADA = str(ORACLE / "llada")


def sent(value):
    return pickle.loads(pickle.dumps(value))


class FarAway(Executor):
    """All that it takes and gives is pickled, as if its engines were on another machine."""

    def __init__(self):
        self._models = {}

    def prepare(self, key):
        if key not in self._models:
            self._models[sent(key)] = load_as(key, engines.fetch(key.location, key.options))

    def load(self, key, progress):
        self.prepare(key)
        return self.loaded()[key]

    def loaded(self):
        return sent({key: model.description for key, model in self._models.items()})

    def run(self, key, request, job, progress):
        job.meet(self.load(key, progress))
        messages = relay.step_through(self._models[key].engine, sent(request))
        relay.deliver((sent(message) for message in messages), request, job)

    def close(self):
        self._models.clear()


@pytest.fixture(scope="module")
def far_away():
    with served(executor=FarAway(), model=[LLADA], max_length=12) as server:
        yield server


def test_the_routes_run_on_it_within_the_caps(far_away):
    reply = post(far_away, "generate", prompt="Hi", temperature=1, seed=3).json()
    assert reply["full_token_ids"] == tiny("llada").generate("Hi", **reply["settings"]).frames[-1].token_ids
    assert reply["settings"]["length"] == 12
    refusal = post(far_away, length=13)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "length")


def test_the_page_generates_and_inspects_on_it(far_away, open_page):
    page = open_page(far_away.url)
    set_number(page, "Length", 4)
    generate(page, "Hi")
    expect(status(page)).to_contain_text("Finished")
    cells(page, "final").first.click()
    expect(page.locator(".candidate").first).to_be_visible()


def test_a_description_has_the_size_that_each_quantization_would_need(caplog):
    key = ModelKey(LLADA, LoadOptions(device="cpu"), "llada")
    with caplog.at_level(logging.INFO):
        described = load_as(key, engines.fetch(LLADA, key.options)).description.sizes
    assert "step path: eager" in caplog.text
    assert {"none", "int8", "int4", "f16", "q8_0"} <= described.keys()
    for scheme, size in described.items():
        needed = engines.recognise(LLADA, LoadOptions(device="cpu", quantization=scheme)).bytes_needed
        assert size == (tiny("llada").info.bytes_held if scheme == "none" else needed)


def test_the_log_names_the_quantization_that_was_loaded(caplog):
    key = ModelKey(LLADA, LoadOptions(device="cpu", quantization="int8"), "llada")
    with caplog.at_level(logging.INFO):
        load_as(key, engines.fetch(LLADA, key.options))
    assert "on cpu in int8" in caplog.text
