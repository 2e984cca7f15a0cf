"""What ZeroGPU cannot honour stops the start."""

import os

import pytest

from playground.engines.masked import loader
from playground.errors import PlaygroundError
from playground.models.spec import ModelSpec
from playground.serving.executors.zerogpu import ZeroGpuExecutor
from playground.serving.options import ServeOptions
from playground.settings.loading import LoadOptions
from tests.support.oracle import ORACLE


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """The executor sets the libraries' switches."""
    monkeypatch.setattr(os, "environ", dict(os.environ))


def executor(**options):
    return ZeroGpuExecutor(ServeOptions(_env_file=None).model_copy(update=options))


def prepare(executor, model, **options):
    executor.prepare(ModelSpec.parse(model, LoadOptions(device="cpu", **options)))


@pytest.mark.parametrize("name", ["allow_any_model", "cooldown"])
def test_an_option_without_effect_is_refused(name):
    with pytest.raises(PlaygroundError, match=f"{name} can have no effect"):
        ZeroGpuExecutor(ServeOptions(_env_file=None, **{name: "1"}))


@pytest.mark.parametrize(("model", "scheme"), [("model.gguf", "none"), (str(ORACLE / "llada"), "q8_0")])
def test_gguf_is_refused(model, scheme):
    with pytest.raises(PlaygroundError, match="cannot run as GGUF here"):
        prepare(executor(), model, quantization=scheme)


def test_the_models_must_fit_together():
    small = executor(max_memory=0.0006)
    prepare(small, str(ORACLE / "llada"))
    with pytest.raises(PlaygroundError, match=r"dream needs \d+ kB, and there is room for"):
        prepare(small, str(ORACLE / "dream"))


def test_no_graph_is_recorded_on_the_emulated_card(monkeypatch):
    asked, choose = [], loader.choose_step_path
    monkeypatch.setattr(loader, "choose_step_path", lambda *given: asked.append(given[1]) or choose(*given))
    prepare(executor(), str(ORACLE / "llada"))
    assert [(options.cuda_graphs, options.compile) for options in asked] == [(False, False)]
