"""What `doctor` finds: the hardware, what torch can use of it, and whether the engine works on it."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import torch

from playground.engines.loading import cards, hardware, nvidia_driver
from playground.engines.self_test import self_test
from playground.errors import PlaygroundError
from playground.settings.loading import LoadOptions
from playground.status import format_bytes


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    is_a_fault: bool = False

    def __str__(self) -> str:
        return f"{self.topic:<11}{self.text}"


def examine(options: LoadOptions) -> Iterator[Finding]:
    """One at a time, so that the hardware is on the screen even if the self-test brings the process down."""
    yield from _machine()
    yield from _torch(options.device)
    try:
        yield from _engine(options)
    except PlaygroundError as error:
        yield Finding("Self-test", f"Failed. {error}", True)
    except Exception as error:  # whatever a broken install raises is the finding
        yield Finding("Self-test", f"Failed with {type(error).__name__}: {error!s:.500}", True)


def _machine() -> Iterator[Finding]:
    yield Finding("System", f"{platform.platform()}, Python {platform.python_version()}")
    memory = format_bytes(psutil.virtual_memory().total)
    yield Finding("CPU", f"{os.cpu_count()} threads, {torch.backends.cpu.get_cpu_capability()}, {memory}")
    listed = nvidia_driver.listed_cards()
    for card in listed:
        size = format_bytes(card.memory) if card.memory else None
        capability = card.capability and "compute capability {}.{}".format(*card.capability)
        yield Finding("Card", ", ".join(filter(None, (card.name, size, capability, f"driver {card.driver}"))))
    if not listed:
        yield Finding("Card", "NVIDIA's driver lists none")
    if (chosen := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        yield Finding("Card", f"CUDA_VISIBLE_DEVICES is {chosen!r}")


def _torch(device: str) -> Iterator[Finding]:
    kernels = " ".join(torch.cuda.get_arch_list())
    yield Finding("torch", f"{torch.__version__}, " + (f"built for {kernels}" if kernels else "without CUDA"))
    names = [f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in cards.usable()]
    names += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    yield Finding("Usable", ", ".join(names))
    if obstacle := cards.obstacle(device):
        is_a_fault = obstacle.is_a_fault and device not in ("cpu", "mps")
        yield Finding("Problem" if is_a_fault else "Note", obstacle.cause, is_a_fault)
        yield from (Finding("Cure", step) for step in (obstacle.advice, *obstacle.commands) if step)


def _engine(options: LoadOptions) -> Iterator[Finding]:
    device = hardware.pick_device(options.device)
    yield Finding(
        "Device", f"{device}, with room for {format_bytes(hardware.memory_budget(device))} of weights"
    )
    result = self_test(options)
    info = result.info
    verdict = " ".join(["Failed.", *result.faults]) if result.faults else "Passed."
    setup = f"It ran on {info.device} in {info.dtype}, with quantization {info.quantization}."
    yield Finding("Self-test", f"{verdict} {setup}", bool(result.faults))
    yield Finding("Step path", info.step_path)
    if info.notice:
        yield Finding("Notice", info.notice)
