"""The seam for executors: the page and the routes work on one that gives out nothing but pickles."""

import logging
import pickle

import pytest
from playwright.sync_api import expect

from playground.engines.recognition import ready_loader
from playground.models.spec import ModelSpec
from playground.serving.executors import relay
from playground.serving.executors.base import Executor, load_and_describe
from playground.settings.loading import LoadOptions
from tests.support.clients import post
from tests.support.loaders import loader_for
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

    def prepare(self, spec):
        if spec not in self._models:
            self._models[spec] = load_and_describe(ready_loader(sent(spec)))

    def load(self, spec, progress):
        self.prepare(spec)
        return self.loaded()[spec]

    def loaded(self):
        return sent({spec: model.description for spec, model in self._models.items()})

    def run(self, spec, request, job, progress):
        job.meet(self.load(spec, progress))
        messages = relay.step_through(self._models[spec].engine, sent(request))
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
    spec = ModelSpec.parse(LLADA, LoadOptions(device="cpu"))
    with caplog.at_level(logging.INFO):
        described = load_and_describe(ready_loader(spec)).description.sizes
    assert "step path: eager" in caplog.text
    assert {"none", "int8", "int4", "f16", "q8_0"} <= described.keys()
    for scheme, size in described.items():
        needed = loader_for(LLADA, LoadOptions(device="cpu", quantization=scheme)).bytes_needed
        assert size == (tiny("llada").info.bytes_held if scheme == "none" else needed)


def test_the_log_names_the_quantization_that_was_loaded(caplog):
    spec = ModelSpec.parse(LLADA, LoadOptions(device="cpu", quantization="int8"))
    with caplog.at_level(logging.INFO):
        load_and_describe(ready_loader(spec))
    assert "on cpu in int8" in caplog.text
