"""The NVIDIA cards in this machine as their driver lists them, whatever torch makes of them."""

import csv
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Capability = tuple[int, int]

_ON_WSL = "/usr/lib/wsl/lib/nvidia-smi"  # often not on the path
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class ListedCard:
    name: str
    uuid: str
    driver: str
    memory: int | None
    capability: Capability | None  # old drivers do not tell

    @property
    def driver_series(self) -> int:
        return int(self.driver.partition(".")[0])


def listed_cards() -> list[ListedCard]:
    """Empty where there is no driver, or none that answers."""
    fields = "name,uuid,driver_version,memory.total"
    rows = _query(f"{fields},compute_cap") or [[*row, ""] for row in _query(fields)]
    return [_card(*row) for row in rows if len(row) == 5 and re.fullmatch(r"\d+(\.\d+)*", row[2])]


def visible(cards: list[ListedCard]) -> list[ListedCard]:
    """Those that CUDA_VISIBLE_DEVICES leaves. CUDA reads it up to the first entry that names no card."""
    chosen = os.getenv("CUDA_VISIBLE_DEVICES")
    if chosen is None or chosen.startswith("MIG-"):  # a slice's id does not tell its card
        return cards
    shown = []
    for entry in map(str.strip, chosen.split(",")):
        named = [c for i, c in enumerate(cards) if entry == str(i) or (entry and c.uuid.startswith(entry))]
        if not named:
            break
        shown.append(named[0])
    return shown


def has_card_on_the_bus() -> bool:
    """Linux lists a card even without its driver."""
    for device in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def _query(fields: str) -> list[list[str]]:
    program = shutil.which("nvidia-smi") or shutil.which(_ON_WSL)
    if not program:
        return []
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=_PATIENCE_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return []
    return list(csv.reader(done.stdout.decode(errors="replace").splitlines(), skipinitialspace=True))


def _card(name: str, uuid: str, driver: str, mebibytes: str, capability: str) -> ListedCard:
    memory = int(mebibytes) * 2**20 if mebibytes.isdigit() else None
    version = re.fullmatch(r"(\d+)\.(\d+)", capability)
    return ListedCard(name, uuid, driver, memory, (int(version[1]), int(version[2])) if version else None)
