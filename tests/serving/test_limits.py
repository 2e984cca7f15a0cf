"""The caps on length and steps, and the options that a Space starts with."""

import pytest
from playwright.sync_api import expect

from playground.engines.base import ForkRequest, InspectionRequest, Request
from playground.errors import PlaygroundError
from playground.serving.options import ServeOptions
from playground.serving.registry import OWNER, ModelChoice
from playground.traces.inspection import Inspection
from tests.support import pipelines
from tests.support.oracle import ORACLE, tiny
from tests.support.pages import generate, status
from tests.support.servers import backend_with, served


@pytest.fixture(scope="module")
def capped():
    options = {"model": [str(ORACLE / "llada")], "device": "cpu", "max_length": 12, "max_steps": 6}
    backend = backend_with(**options)
    yield backend
    backend.close()


@pytest.mark.parametrize(
    ("asked", "length", "steps"),
    [({}, 12, 6), ({"length": 4}, 4, 4), ({"steps": 2}, 12, 2), ({"canvas": "[MASK*3]"}, 3, 3)],
)
def test_defaults_come_down_to_the_caps(capped, asked, length, steps):
    settings = capped.submit(OWNER, Request("Hi", asked)).wait().settings
    assert (settings.length, settings.steps) == (length, steps)


@pytest.mark.parametrize(
    ("asked", "setting"),
    [({"length": 13}, "length"), ({"steps": 7}, "steps"), ({"canvas": "[MASK*13]"}, "length")],
)
def test_more_is_refused(capped, asked, setting):
    job = capped.submit(OWNER, Request("Hi", asked))
    with pytest.raises(PlaygroundError, match=f"{setting} must be at most (12|6) on this server") as refusal:
        job.wait()
    assert (refusal.value.setting, job.trace) == (setting, None)


def test_a_trace_from_elsewhere_cannot_get_round_them(capped):
    trace = tiny("llada").generate("Hi", length=16, steps=2)
    inspection = Inspection.of(trace, 0, 5)
    for request in (ForkRequest(parent=trace, step=1), InspectionRequest(trace=trace, inspection=inspection)):
        with pytest.raises(PlaygroundError, match="length must be at most 12"):
            capped.submit(OWNER, request).wait()


def test_editing_cannot_get_round_them(capped):
    request = Request("Hi", {"block_length": 4, "edit_threshold": 0.5, "edit_steps": 3})
    with pytest.raises(PlaygroundError, match="edit_steps must be at most 2"):
        capped.submit(OWNER, request, ModelChoice(str(ORACLE / "llada2-moe"))).wait()


def test_pictures_have_the_cap_on_steps(capped):
    model = ModelChoice(str(pipelines.folder("ddpm")))
    assert capped.submit(OWNER, Request(kind="image"), model).wait().settings.steps == 6
    with pytest.raises(PlaygroundError, match="steps must be at most 6"):
        capped.submit(OWNER, Request("", {"steps": 7}, kind="image"), model).wait()


def test_the_page_opens_within_them(open_page):
    with served(model=[str(ORACLE / "llada")], max_length=12, max_steps=6) as server:
        page = open_page(server.url)
        for label, cap in (("Length", "12"), ("Steps", "6")):
            box = page.get_by_label(f"number input for {label}", exact=True).first
            expect(box).to_have_value(cap)
            expect(box).to_have_attribute("max", cap)
        generate(page, "Hi")
        expect(status(page)).to_contain_text("Finished")
        page.close()


def test_a_space_has_its_own_defaults_which_its_variables_override(monkeypatch):
    assert ServeOptions(_env_file=None).max_length is None
    for name, value in {
        "SYSTEM": "spaces",
        "GRADIO_SERVER_PORT": "7861",
        "PLAYGROUND_MAX_STEPS": "9",
    }.items():
        monkeypatch.setenv(name, value)
    options = ServeOptions(_env_file=None)
    assert (options.host, options.port, options.max_length, options.max_steps) == ("0.0.0.0", 7861, 256, 9)
    assert ServeOptions(_env_file=None, port=1).port == 1
    monkeypatch.setenv("PLAYGROUND_PORT", "2")
    assert ServeOptions(_env_file=None).port == 2


def test_max_memory_is_the_pools_budget():
    backend = backend_with(device="cpu", max_memory=0.001)
    with pytest.raises(PlaygroundError, match="there is room for 1 MB"):
        backend.load(OWNER, ModelChoice("answerdotai/ModernBERT-base")).wait()
    backend.close()
