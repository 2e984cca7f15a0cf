"""Which build of torch runs on which card and driver, and the commands that install it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from playground.devices.nvidia_driver import Capability

PINNED_RELEASE = "2.13.0"  # as in requirements.txt
OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}  # by CUDA's major version

_JETSONS = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}  # they share no machine code with other cards
# Each refuses to be imported beside a torch for another CUDA.
_COMPANIONS = ("torchvision", "torchaudio")


@dataclass(frozen=True)
class Build:
    name: str
    releases: tuple[str, ...]  # the series that have it
    fallback_release: str
    on_x86: str
    on_arm: str

    @property
    def oldest_driver(self) -> int:
        return OLDEST_DRIVERS[int(self.name[2:4])]

    def runs(self, capability: Capability) -> bool:
        on_arm = platform.machine().lower() in ("aarch64", "arm64")
        if on_arm and sys.platform == "win32":
            return False
        return has_kernels_for(capability, (self.on_arm if on_arm else self.on_x86).split())


# From the support matrix in PyTorch's RELEASE.md, best first.
_RECENT = ("2.11", "2.12", "2.13", "2.14")
_BUILDS = (
    Build(
        "cu130",
        _RECENT,
        PINNED_RELEASE,
        "sm_75 sm_80 sm_90 sm_100 sm_120",
        "sm_80 sm_90 sm_100 sm_110 sm_120",
    ),
    Build("cu126", _RECENT, PINNED_RELEASE, "sm_50 sm_60 sm_70 sm_80 sm_90", "sm_80 sm_90"),
    Build("cu128", ("2.11",), "2.11.0", "sm_75 sm_80 sm_90 sm_100 sm_120", "sm_80 sm_90 sm_100 sm_120"),
)


def has_kernels_for(capability: Capability, architectures: Iterable[str]) -> bool:
    """Machine code (sm) runs on later cards of its major version, and PTX (compute) on all later ones."""
    for architecture in architectures:
        if not (parts := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)):
            continue
        built, is_portable = (int(parts[2]), int(parts[3])), parts[1] == "compute" and not parts[4]
        is_kin = built[0] == capability[0] and parts[4] != "a" and not _JETSONS & {built, capability}
        if built == capability or (built < capability and (is_portable or is_kin)):
            return True
    return False


def builds_for(capabilities: Sequence[Capability]) -> list[Build]:
    return [build for build in _BUILDS if all(map(build.runs, capabilities))]


def install_commands(build: Build, installed: str) -> tuple[str, ...]:
    """uv knows where PyTorch publishes each build. Its `auto` would not do: it ignores the card's age."""
    release = installed.partition("+")[0]
    if release.rpartition(".")[0] not in build.releases or not re.fullmatch(r"[\d.]+", release):
        release = build.fallback_release
    python = _this_python()
    packages = " ".join([f"torch=={release}", *filter(find_spec, _COMPANIONS)])
    install = f"pip install --python {python} --reinstall --torch-backend {build.name} {packages}"
    if not find_spec("pip") and shutil.which("uv"):  # uv's own environments have no pip
        return (f"uv {install}",)
    return f"{python} -m pip install --upgrade uv", f"{python} -m uv {install}"


def _this_python() -> str:
    """Relative where it can be, which rarely needs quotes. PowerShell does not run a quoted path."""
    path = Path(sys.executable)
    if path.parent.is_relative_to(Path.cwd()) and path.parent != Path.cwd():
        path = path.relative_to(Path.cwd())
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
