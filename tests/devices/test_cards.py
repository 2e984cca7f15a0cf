"""Telling why torch cannot use a card, and what cures it."""

import platform
import re
import sys
from pathlib import Path

import pytest
import torch

from playground import PlaygroundError
from playground.devices import cards, hardware, nvidia_driver, torch_builds
from playground.engines.gguf import placement
from playground.settings.loading import LoadOptions
from tests.support.cards import CPU_ONLY, CUDA_12, CUDA_13, GIB, Card, list_in_nvidia_smi, show_to_torch

V100, GTX_1080, RTX_3080 = Card("V100", (7, 0)), Card("GTX 1080", (6, 1)), Card()
RTX_5090, K80 = Card("RTX 5090", (12, 0)), Card("K80", (3, 7))


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(present, driver="580.65.06", build=CUDA_13, seen=True, release="2.13.0"):
        list_in_nvidia_smi(monkeypatch, tmp_path, present, driver)
        show_to_torch(monkeypatch, present if seen else [], build, release)
        monkeypatch.setattr(platform, "machine", lambda: "x86_64")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return pretend


@pytest.mark.parametrize(
    ("card", "driver", "build", "seen", "reason", "cure", "update"),
    [
        (RTX_3080, "581.15", CPU_ONLY, False, "cpu build", "cu130 torch==2.13.0", None),
        (RTX_3080, "566.36", CPU_ONLY, False, "cpu build", "cu126 torch==2.13.0", None),
        (GTX_1080, "581.15", CPU_ONLY, False, "cpu build", "cu126 torch==2.13.0", None),
        (RTX_3080, "550.54.15", CUDA_13, False, "old driver", "cu126 torch==2.13.0", None),
        (RTX_5090, "570.86.16", CUDA_13, False, "old driver", "cu128 torch==2.11.0", None),
        (V100, "515.65.01", CUDA_13, False, "old driver", "cu126 torch==2.13.0", 525),
        (V100, "470.82.01", CUDA_13, False, "old driver", "cu126 torch==2.13.0", 525),
        (RTX_3080, "515.65.01", CUDA_13, False, "old driver", None, 580),
        (V100, "580.65.06", CUDA_13, True, "no kernels", "cu126 torch==2.13.0", None),
        (GTX_1080, "580.65.06", CUDA_13, True, "no kernels", "cu126 torch==2.13.0", None),
        (RTX_5090, "580.65.06", CUDA_12, True, "no kernels", "cu130 torch==2.13.0", None),
        (K80, "580.65.06", CUDA_13, True, "no kernels", None, None),
        (RTX_3080, "580.65.06", CUDA_13, False, "cuda failed", None, None),
    ],
)
def test_a_card_that_torch_cannot_use_is_explained(machine, card, driver, build, seen, reason, cure, update):
    machine([card], driver, build, seen)
    found, line = cards.obstacle(), cards.notice()
    assert found.reason == reason
    assert re.findall(r"--torch-backend (\w+ torch==[\d.]+)", line) == ([cure] if cure else [])
    assert re.findall(r"Update the driver to (\d+)", line) == ([str(update)] if update else [])
    assert card.name in line and "\n" not in line
    assert hardware.pick_device("auto") == torch.device("cpu")
    for name in ("cuda", "cuda:0"):
        with pytest.raises(PlaygroundError, match=re.escape(line)):
            hardware.pick_device(name)
    assert cards.notice("cpu") is None


@pytest.mark.parametrize(("present", "device"), [([RTX_3080], "cuda"), ([], "cpu")])
def test_nothing_is_said_where_all_is_well(machine, present, device):
    machine(present)
    assert (cards.obstacle(), hardware.pick_device("auto")) == (None, torch.device(device))


def test_a_build_for_amd_is_trusted(machine):
    machine([Card("Radeon", (11, 0))], build=(None, "gfx942 gfx1100"))
    assert (cards.obstacle(), cards.usable()) == (None, [0])


@pytest.mark.parametrize("value", ["", "-1", "1", "GPU-other"])
def test_a_hidden_card_is_no_fault_but_is_named_on_request(machine, monkeypatch, value):
    machine([RTX_3080], build=CPU_ONLY, seen=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert cards.notice() is None
    with pytest.raises(PlaygroundError, match=f"CUDA_VISIBLE_DEVICES is '{value}', which hides the RTX 3080"):
        hardware.pick_device("cuda")


@pytest.mark.parametrize("value", ["1", "GPU-1a", "1,-1,0"])
def test_the_cure_is_for_the_cards_that_are_not_hidden(machine, monkeypatch, value):
    machine([RTX_5090, V100], build=CPU_ONLY, seen=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert re.search("V100.*cu126", cards.notice())


def test_auto_passes_over_a_card_without_kernels(machine):
    machine([GTX_1080, RTX_3080])
    assert hardware.pick_device("auto") == hardware.pick_device("cuda") == torch.device("cuda:1")
    assert re.search("GTX 1080.*cu126", cards.notice())
    assert cards.notice("cuda:1") is None
    machine([RTX_5090, GTX_1080])
    assert hardware.cards_of(hardware.pick_device("auto")) == [0]
    assert cards.notice().endswith("Hide it with CUDA_VISIBLE_DEVICES=0.")


def test_falling_to_the_cpu_is_logged_once(machine, monkeypatch):
    machine([V100])
    logged = []
    monkeypatch.setattr(hardware.log, "warning", logged.append)
    hardware._warn_once.cache_clear()
    for name in ("cpu", "auto", "auto"):
        hardware.pick_device(name)
    assert logged == [cards.notice()]


def test_llama_cpp_may_use_a_card_that_torch_has_no_kernels_for(machine, monkeypatch):
    machine([V100])
    monkeypatch.setattr(placement.library, "can_use_a_gpu", lambda: True)
    for device in ("auto", "cuda"):
        assert placement.place(LoadOptions(device=device)) == placement.LayerPlacement(
            "cuda", -1, None, 8.5 * GIB
        )


def test_the_dtype_suits_every_card_that_may_be_used(machine):
    machine([RTX_3080, Card("T4", (7, 5))])
    assert hardware.pick_dtype("auto", torch.device("cuda")) == torch.float16
    assert hardware.pick_dtype("auto", torch.device("cuda:0")) == torch.bfloat16


def test_a_card_without_a_driver_is_found_on_the_bus(machine, tmp_path):
    machine([])
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    device = tmp_path / "pci" / "0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x040300\n")  # a sound chip
    assert cards.obstacle() is None
    (device / "class").write_text("0x030200\n")
    assert cards.obstacle().reason == "no driver"


def test_the_driver_is_read(machine):
    machine([RTX_3080], "581.15")
    assert nvidia_driver.listed_cards() == [
        nvidia_driver.ListedCard("RTX 3080", "GPU-0abc", "581.15", 10 * GIB, (8, 6))
    ]


@pytest.mark.parametrize(
    ("capability", "built", "runs"),
    [
        ((8, 9), "sm_80", True),
        ((8, 0), "sm_86", False),
        ((9, 0), "sm_86", False),
        ((12, 0), "sm_90 compute_90", True),
        ((7, 0), "sm_75 compute_120", False),
        ((12, 1), "sm_120", True),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
        ((12, 0), "compute_90a", False),
        ((8, 7), "sm_80 sm_86", False),
    ],
)
def test_machine_code_suits_its_generation_and_ptx_all_later_ones(capability, built, runs):
    assert torch_builds.has_kernels_for(capability, built.split()) == runs


@pytest.mark.parametrize(
    ("installed", "release"), [("2.11.0", "2.11.0"), ("2.15.0", "2.13.0"), ("2.14.0.dev20260801", "2.13.0")]
)
def test_the_cure_keeps_the_release_where_that_has_the_build(machine, installed, release):
    machine([V100], release=installed)
    assert f"cu126 torch=={release}" in cards.notice()


def test_the_commands_are_for_this_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "executable", str(tmp_path / ".venv/bin/python"))
    build = torch_builds.builds_for([(7, 0)])[0]
    install = "uv pip install --python .venv/bin/python --reinstall --torch-backend cu126 torch==2.13.0"
    monkeypatch.setattr(torch_builds, "find_spec", {"pip", "torchvision"}.__contains__)
    assert torch_builds.install_commands(build, "2.13.0+cpu") == (
        ".venv/bin/python -m pip install --upgrade uv",
        f".venv/bin/python -m {install} torchvision",
    )
    monkeypatch.setattr(torch_builds, "find_spec", lambda name: None)
    monkeypatch.setattr(torch_builds.shutil, "which", lambda name: name)
    assert torch_builds.install_commands(build, "2.13.0+cpu") == (install,)


def test_the_builds_agree_with_the_pin_and_with_torchs_own_table(monkeypatch):
    requirements = Path(__file__).parents[2] / "requirements.txt"
    assert f"torch=={torch_builds.PINNED_RELEASE}" in requirements.read_text().split()
    table = getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", None) or pytest.skip("this torch has no table")
    for processor in ("x86_64", "aarch64"):
        monkeypatch.setattr(platform, "machine", lambda processor=processor: processor)
        for card in torch.cuda.DEVICE_REQUIREMENT:
            ours = {build.name for build in torch_builds.builds_for([divmod(card, 10)])}
            for cuda, name in (("12.6", "cu126"), ("13.0", "cu130")):
                runs = any(card in torch.cuda.DEVICE_REQUIREMENT[built] for built in table[cuda][processor])
                assert (name in ours) == runs, (processor, card, name)
