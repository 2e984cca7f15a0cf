"""Adapters on a server: its own, a caller's, and what a visitor may name and see."""

from contextlib import closing

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

from playground import PlaygroundError
from playground.engines.base import ForkRequest, Request
from playground.serving.options import ServeOptions
from playground.serving.registry import OWNER, VISITOR, ModelChoice
from playground.settings.loading import Edition
from playground.traces.document import to_json
from tests.support.adapters import text_adapter
from tests.support.oracle import ORACLE
from tests.support.servers import backend_with, engine_of

DREAM, RUN = str(ORACLE / "dream"), {"length": 8, "seed": 0, "temperature": 0}


@pytest.fixture
def lora(tmp_path):
    return str(text_adapter(tmp_path / "private" / "limericks"))


def serving(**options):
    return closing(backend_with(device="cpu", model=[DREAM], **options))


def run(backend, adapter=None, revision=None, caller=OWNER):
    return backend.submit(caller, Request("Hi", RUN), ModelChoice(edition=Edition(adapter, revision))).wait()


def test_each_weight_is_a_model_of_its_own_and_a_fork_finds_it(lora):
    with serving(adapter=lora) as backend:
        served, half, bare = (run(backend, adapter) for adapter in (None, {lora: 0.5}, []))
        assert [trace.made_with["adapter"] for trace in (served, half, bare)] == [[lora], [f"{lora}:0.5"], []]
        assert len({trace.frames[-1].cells for trace in (served, half, bare)}) == 3
        for parent in (half, bare):
            fork = backend.submit(OWNER, ForkRequest(parent=parent, step=1)).wait()
            assert fork.frames[-1].cells == parent.frames[-1].cells
        assert run(backend, "limericks:0.5").made_with == half.made_with  # as a saved picture names it
        assert len(backend.service.executor.loaded()) == 3


def test_a_visitor_has_the_served_adapters_alone_and_sees_no_path(hub, lora, tmp_path):
    def fork(trace):
        return backend.submit(VISITOR, ForkRequest(parent=trace, step=1), ModelChoice(trace.model)).wait()

    other = hub.folders["test/lora"] = text_adapter(tmp_path / "other")
    with serving(adapter=f"{lora}:0.8") as backend:
        assert backend.adapters(VISITOR, None) == ["limericks"]
        assert backend.served_adapters(VISITOR, None) == ["limericks:0.8"]
        trace = run(backend, "limericks:0.5", caller=VISITOR)
        assert trace.made_with["adapter"] == ["limericks:0.5"]
        assert fork(trace).text == trace.text
        assert "private" not in to_json(trace) + str(backend.models(VISITOR))
        for adapter in (other, "test/lora", ["limericks", "test/lora"]):
            with pytest.raises(PlaygroundError, match=r"adapter is not served here\. Choose limericks"):
                run(backend, adapter, caller=VISITOR)
            trace.made_with["adapter"] = adapter
            with pytest.raises(PlaygroundError, match="adapter is not served here"):
                fork(trace)
        with pytest.raises(PlaygroundError, match="revision is not served here"):
            run(backend, revision="v1", caller=VISITOR)
        assert hub.requests == []


@pytest.mark.slow
def test_the_loaded_model_outlives_an_adapter_that_does_not_fit(tmp_path):
    foreign = text_adapter(tmp_path / "lora", "llada", "model.transformer.blocks.0.q_proj")
    with serving() as backend:
        before = run(backend)
        backend.service.executor.pool._budget = before.made_with["bytes_held"] * 3 // 2
        held = engine_of(backend)
        with pytest.raises(PlaygroundError, match="does not fit"):
            run(backend, foreign)
        assert engine_of(backend) is held
        assert run(backend).text == before.text


def test_the_options_say_which_model_an_adapter_belongs_to(monkeypatch):
    def options(**given):
        return ServeOptions(_env_file=None, **given)

    both = options(
        model=["a/b", "c/d"], image_model="e/f", adapter="x:0.50", image_adapter="y", revision="v1"
    )
    editions = [both.edition_of(name) for name in ("a/b", "c/d", "e/f", None)]
    assert editions == [(("x:0.5",), "v1"), ((), None), (("y",), None), ((), None)]
    monkeypatch.setenv("PLAYGROUND_ADAPTER", "x:0.5, y")
    assert options(image_model="e/f").load_options("e/f").adapter == ("x:0.5", "y")
    with pytest.raises(PlaygroundError, match="Name that model too"):
        options()


@pytest.mark.slow
def test_gradio_client_names_an_adapter_and_forks_with_it(tiny_server, lora):
    client = Client(tiny_server.url, verbose=False, analytics_enabled=False)
    result = client.predict("Hi", DREAM, adapter=f"{lora}:0.5", with_trace=True, **RUN, api_name="/generate")
    fork = client.predict(result["trace"], 1, api_name="/fork")
    assert (fork["text"], fork["trace"]["made_with"]["adapter"]) == (result["text"], [f"{lora}:0.5"])
    with pytest.raises(AppError, match="weight must be"):
        client.predict("Hi", DREAM, adapter=[f"{lora}:9"], api_name="/generate")
