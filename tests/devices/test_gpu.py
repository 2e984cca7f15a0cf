"""Finding the card, finding room on it, and `doctor`, on a real one."""

import os
import subprocess
import sys

import pytest
import torch

import playground
from playground import PlaygroundError, quantization
from playground.devices import cards, hardware, nvidia_driver, spreading
from playground.engines import checkup
from playground.engines.self_test import self_test
from playground.settings.loading import LoadOptions
from tests.support.loaders import loader_for
from tests.support.oracle import FOLDERS, ORACLE

pytestmark = pytest.mark.gpu


def test_the_driver_and_torch_describe_the_same_card():
    seen = torch.cuda.get_device_properties(0)
    [listed] = [card for card in nvidia_driver.listed_cards() if card.uuid == f"GPU-{seen.uuid}"]
    assert (listed.name, listed.capability) == (seen.name, (seen.major, seen.minor))
    assert listed.memory == pytest.approx(seen.total_memory, rel=0.05)
    assert cards.usable() == list(range(torch.cuda.device_count()))
    assert (cards.obstacle(), hardware.pick_device("auto")) == (None, torch.device("cuda"))


def test_a_hidden_card_is_told_from_a_fault():
    code = "from playground.devices import cards; print(cards.obstacle().reason, cards.notice())"
    hiding = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=hiding).split() == [b"hidden", b"None"]


def test_a_build_without_the_cards_kernels_is_not_used(monkeypatch):
    torch.cuda.init()
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_35"])
    assert hardware.pick_device("auto") == torch.device("cpu")
    with pytest.raises(PlaygroundError, match=r"has no kernels for the .* --torch-backend cu1"):
        hardware.pick_device("cuda")


def test_our_own_weights_take_room_but_not_capacity():
    capacity, room = hardware.capacity_of(0), hardware.room_on(0)
    weights = torch.empty(2**30, dtype=torch.uint8, device="cuda:0")
    assert hardware.capacity_of(0) == pytest.approx(capacity, abs=2**26)
    assert hardware.room_on(0) == pytest.approx(room - weights.nbytes, abs=2**26)


def test_a_full_card_is_an_error_and_not_a_model_on_the_disk():
    loader = loader_for(str(ORACLE / "llada"), LoadOptions(device="cuda:0"))
    loader.bytes_needed = torch.cuda.get_device_properties(0).total_memory
    assert not loader.has_room()
    with pytest.raises(PlaygroundError, match="on cuda:0 is free"):
        loader.load()


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_plan_by_parts_loads_and_gives_the_same_tokens(folder, monkeypatch):
    options, settings = {"dtype": "float32"}, {"length": 8, "seed": 0, "early_stop": False}
    loader = loader_for(str(ORACLE / folder), LoadOptions(**options))
    plan = spreading.spread(loader._parts(), dict.fromkeys(cards.usable(), loader.bytes_needed))
    monkeypatch.setattr(loader, "_device_map", lambda: plan)
    pair = loader.load(), playground.load(ORACLE / folder, **options)
    by_parts, whole = (engine.generate("Hi", **settings).frames[-1].token_ids for engine in pair)
    assert by_parts == whole


def test_doctor_finds_nothing_wrong():
    findings = list(checkup.examine(LoadOptions()))
    print(*findings, sep="\n")
    assert [finding for finding in findings if finding.is_a_fault] == []
    assert any(finding.text.startswith("Passed. It ran on cuda") for finding in findings)


@pytest.mark.parametrize(
    ("dtype", "scheme"),
    [("float32", "none"), ("float16", "none"), *(("auto", s) for s in ("int8", "int4", "fp8"))],
)
def test_the_self_test_passes(dtype, scheme):
    if scheme not in quantization.offered(torch.device("cuda")):
        pytest.skip(f"this card has no {scheme}")
    assert self_test(LoadOptions(device="cuda", dtype=dtype, quantization=scheme)).faults == ()
