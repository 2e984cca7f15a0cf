"""Machines that this one is not: what their nvidia-smi prints, and what their torch reports."""

import os
import sys
from dataclasses import dataclass

import torch

from playground.devices import hardware, nvidia_driver

GIB = 2**30
CUDA_13 = ("13.0", "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120")
CUDA_12 = ("12.6", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90")
CPU_ONLY = (None, "")

_NVIDIA_SMI = """#!{python}
import sys
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
assert sys.argv[2] == "--format=csv,noheader,nounits"
for card in {cards}:
    print(", ".join(card[field] for field in fields))
"""


@dataclass
class Card:
    name: str = "RTX 3080"
    capability: tuple[int, int] = (8, 6)
    total: int = 10 * GIB
    others: int = 0  # in use outside torch
    ours: int = 0
    is_integrated: bool = False  # it shares main memory


def list_in_nvidia_smi(monkeypatch, folder, cards, driver):
    rows = [
        {
            "name": card.name,
            "uuid": f"GPU-{i}abc",
            "driver_version": driver,
            "memory.total": str(card.total >> 20),
        }
        | ({"compute_cap": "{}.{}".format(*card.capability)} if driver >= "510" else {})
        for i, card in enumerate(cards)
    ]
    program = folder / "nvidia-smi"
    program.write_text(_NVIDIA_SMI.format(python=sys.executable, cards=rows))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia_driver, "_PCI_DEVICES", folder / "pci")


def show_to_torch(monkeypatch, cards, build=CUDA_13, release="2.13.0"):
    def card(device=0):
        return cards[device if isinstance(device, int) else device.index or 0]

    cuda, architectures = build
    answers = {
        "is_available": lambda: bool(cards),
        "device_count": lambda: len(cards),
        "get_arch_list": architectures.split,
        "get_device_name": lambda device: card(device).name,
        "get_device_capability": lambda device=0: card(device).capability,
        "get_device_properties": card,
        "mem_get_info": lambda i: (cards[i].total - cards[i].others - cards[i].ours, cards[i].total),
        "memory_reserved": lambda index: cards[index].ours,
        "memory_allocated": lambda index: cards[index].ours,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    local = "cu" + cuda.replace(".", "") if cuda else "cpu"
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(f"{release}+{local}"))
    monkeypatch.setattr(hardware, "_held_by_others", {})
