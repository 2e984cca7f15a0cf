"""Devices whose memory is main memory, and running out of it."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import transformers.core_model_loading as reading

import playground
from playground import PlaygroundError
from playground.devices import hardware, mps
from playground.models import weights
from playground.quantization import loading
from playground.settings.loading import LoadOptions
from tests.support import pipelines
from tests.support.cards import GIB, Card, show_to_torch
from tests.support.loaders import loader_for
from tests.support.oracle import ORACLE


def test_a_card_that_shares_main_memory_may_use_the_file_cache_and_has_nothing_beside_it(monkeypatch):
    show_to_torch(monkeypatch, [Card(total=120 * GIB, others=110 * GIB, is_integrated=True)])
    monkeypatch.setattr(
        "psutil.virtual_memory", lambda: SimpleNamespace(total=120 * GIB, available=116 * GIB)
    )
    monkeypatch.setattr(hardware, "_CONTAINER_LIMITS", ())
    card = torch.device("cuda")
    assert hardware.memory_budget(card) == hardware.room_on(0) == 102 * GIB
    assert (hardware.free_on(0), hardware.budget_beside(card)) == (116 * GIB, 0)
    show_to_torch(monkeypatch, [Card()])
    assert hardware.budget_beside(card) == 102 * GIB


def exhaust(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_apples_gpu(*_, **__):
    raise RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GiB, max allowed: 18.1 GiB).")


@pytest.mark.parametrize("failure", [exhaust, exhaust_apples_gpu, lambda *_, **__: bytearray(2**60)])
@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("dream", (weights, "safe_open")),
        ("dream", (weights, "unmap")),
        ("dream", (loading, "convert")),
        ("llada-moe", (reading.MergeModulelist, "convert")),
        ("sd", (weights, "safe_open")),
        ("sd", ("playground.quantization.layers.convert",)),
    ],
)
def test_running_out_of_memory_is_not_blamed_on_the_file(monkeypatch, name, place, failure):
    folder = pipelines.folder(name) if name == "sd" else ORACLE / name
    monkeypatch.setattr(*place, failure)
    with pytest.raises(PlaygroundError, match="ran out of memory"):
        playground.load(folder, device="cpu", quantization="int8")


def is_free_for_another_thread():
    found = []

    def look():
        found.append(mps.IN_USE.acquire(blocking=False))
        if found[0]:
            mps.IN_USE.release()

    (other := threading.Thread(target=look)).start()
    other.join()
    return found[0]


@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_loads_and_steps_have_apples_gpu_to_themselves(monkeypatch, device):
    free = []
    loader = loader_for(str(ORACLE / "dream"), LoadOptions(device="cpu"))
    loader.device_type = device
    monkeypatch.setattr(weights, "unmap", lambda model: free.append(is_free_for_another_thread()))
    engine = loader.load()
    engine.info = replace(engine.info, device=device)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: free.append(is_free_for_another_thread())
    ):
        engine.generate("a", length=2, steps=1)
    assert len(free) > 1 and set(free) == {device == "cpu"}
    assert is_free_for_another_thread()


def test_weights_for_apples_gpu_are_read_on_one_thread(monkeypatch):
    loader = loader_for(str(ORACLE / "dream"), LoadOptions(device="cpu", dtype="bfloat16"))
    loader._is_safe_to_convert, loader._device = False, torch.device("mps")
    monkeypatch.setattr(loader, "_device_map", lambda: {"": "cpu"})
    monkeypatch.setattr(reading, "ThreadPoolExecutor", lambda **_: pytest.fail("It started threads."))
    assert loader._load_model().dtype == torch.bfloat16
