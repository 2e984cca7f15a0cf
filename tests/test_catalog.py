"""The choice of the default model."""

import pytest
import torch

import playground
from playground import PlaygroundError, catalog
from playground.engines.loading import hardware
from playground.settings.loading import LoadOptions
from tests.support.oracle import ORACLE

CPU = LoadOptions(device="cpu")


def test_the_default_is_the_first_choice_where_it_can_be_fetched(hub):
    hub.folders[catalog.SMALL_CHAT.name] = ORACLE / "a2d-qwen3-mdlm"
    assert catalog.fetch_default(CPU) == catalog.Default(catalog.SMALL_CHAT.name)


def test_the_default_falls_back_and_says_so_but_a_named_model_never_does(hub):
    with pytest.raises(PlaygroundError, match="No default model could be fetched"):
        catalog.fetch_image_default(CPU)
    assert catalog.fetch_default(CPU).notice.endswith("a small teaching model and only solves Sudoku.")
    assert playground.load(device="cpu").info.name == "sudoku"
    hub.folders[catalog.FALLBACK.name] = ORACLE / "modernbert"
    default = catalog.fetch_default(CPU)
    assert default.name == catalog.FALLBACK.name
    assert default.notice.startswith(f"{catalog.SMALL_CHAT.name} could not be fetched")
    with pytest.raises(PlaygroundError, match="was not found"):
        playground.load(catalog.SMALL_CHAT.name)


@pytest.mark.parametrize(("gigabytes", "first"), [(20, catalog.LLADA), (13, catalog.SMALL_CHAT)])
def test_llada_is_the_default_on_a_card_that_holds_it(monkeypatch, gigabytes, first):
    monkeypatch.setattr(hardware, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(hardware, "memory_budget", lambda device: gigabytes * 10**9)
    assert catalog.preferred_models(LoadOptions(dtype="bfloat16"))[0] == first
