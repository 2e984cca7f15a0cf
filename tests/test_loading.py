"""The choice of the default model."""

from contextlib import closing

import pytest
import torch

import playground
from playground import PlaygroundError, loading
from playground.devices import hardware
from playground.errors import HubBusyError
from playground.models import catalogue
from playground.serving import backend as backend_module
from playground.settings.loading import LoadOptions
from tests.support.oracle import ORACLE
from tests.support.servers import backend_with, until

CPU = LoadOptions(device="cpu")


def test_the_default_is_the_first_choice_where_it_can_be_fetched(hub):
    hub.folders[catalogue.SMALL_CHAT.name] = ORACLE / "a2d-qwen3-mdlm"
    assert loading.choose_default("text", CPU) == loading.Default(catalogue.SMALL_CHAT.name)


def test_the_default_falls_back_and_says_so_but_a_named_model_never_does(hub):
    with pytest.raises(PlaygroundError, match="No default model could be fetched"):
        loading.choose_default("image", CPU)
    assert loading.choose_default("text", CPU).notice.endswith(
        "a small teaching model and only solves Sudoku."
    )
    assert playground.load(device="cpu").info.name == "sudoku"
    hub.folders[catalogue.FALLBACK.name] = ORACLE / "modernbert"
    default = loading.choose_default("text", CPU)
    assert default.name == catalogue.FALLBACK.name
    assert default.notice.startswith(f"{catalogue.SMALL_CHAT.name} could not be fetched")
    with pytest.raises(PlaygroundError, match="was not found"):
        playground.load(catalogue.SMALL_CHAT.name)


@pytest.mark.parametrize("faults", [[429], [503], [None], [200, 503], [200, 200, None], [200, 200, 200, 429]])
def test_a_passing_fault_of_the_hub_does_not_change_the_default(hub, faults):
    hub.folders[catalogue.SMALL_CHAT.name] = ORACLE / "a2d-qwen3-mdlm"
    hub.faults += faults
    assert loading.choose_default("text", CPU) == loading.Default(catalogue.SMALL_CHAT.name)
    assert hub.faults == []


def test_a_server_keeps_asking_a_busy_hub_for_its_default(hub, monkeypatch):
    monkeypatch.setattr(backend_module, "_SECONDS_BEFORE_ASKING_AGAIN", 0.05)
    hub.folders[catalogue.SMALL_CHAT.name] = ORACLE / "a2d-qwen3-mdlm"
    hub.faults += [503] * 10_000
    with closing(backend_with()) as backend:
        with pytest.raises(HubBusyError):
            backend.start().wait()
        assert backend.health()["status"] == "loading"
        hub.faults.clear()
        assert until(lambda: backend.health().get("model")) == catalogue.SMALL_CHAT.name


@pytest.mark.parametrize(("gigabytes", "first"), [(20, catalogue.LLADA), (13, catalogue.SMALL_CHAT)])
def test_llada_is_the_default_on_a_card_that_holds_it(monkeypatch, gigabytes, first):
    monkeypatch.setattr(hardware, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(hardware, "memory_budget", lambda device: gigabytes * 10**9)
    assert loading.preferred_models(LoadOptions(dtype="bfloat16"))[0] == first
