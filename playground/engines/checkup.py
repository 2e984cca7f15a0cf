"""What `doctor` finds: the hardware, what torch can use of it, and whether the engine works on it."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import torch

from playground.devices import cards, hardware, nvidia_driver
from playground.engines.base import ModelInfo
from playground.engines.recall import recall
from playground.engines.recognition import load_engine, ready_loader
from playground.engines.self_test import self_test
from playground.engines.text.engine import TextEngine
from playground.errors import PlaygroundError
from playground.models.files import find_files
from playground.models.spec import ModelSpec
from playground.settings.loading import LoadOptions
from playground.status import format_bytes

_WHY_RECALL_FAILS = (
    "A trained English model recovers at least half. Check its --family, or try it without quantization."
)


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    is_a_fault: bool = False

    def __str__(self) -> str:
        return f"{self.topic:<11}{self.text}"


def examine(options: LoadOptions, model: str | None = None) -> Iterator[Finding]:
    """One at a time, so that the hardware is on the screen even if the self-test brings the process down."""
    yield from _machine()
    yield from _torch(options.device)
    topic, findings = ("Model", _model(model, options)) if model else ("Self-test", _engine(options))
    try:
        yield from findings
    except PlaygroundError as error:
        yield Finding(topic, f"Failed. {error}", True)
    except Exception as error:  # whatever a broken install raises is the finding
        yield Finding(topic, f"Failed with {type(error).__name__}: {error!s:.500}", True)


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
    yield from _verdict("Self-test", verdict, bool(result.faults), info)


def _model(name: str, options: LoadOptions) -> Iterator[Finding]:
    spec = ModelSpec.parse(name, options)
    if find_files(spec).kind != "text":
        raise PlaygroundError(f"{spec.label} makes images, and doctor tests text models.", "model")
    with load_engine(ready_loader(spec)) as engine:
        if not isinstance(engine, TextEngine) or "length" not in engine.controls:
            raise PlaygroundError(f"{spec.label} cannot be given a sentence to complete.", "model")
        yield Finding("Model", f"{spec.label}, of the family {engine.info.family}")
        passed = True
        for result in recall(engine):
            share = f"{result.recovered} of {result.hidden}"
            text = f"{share} hidden tokens came back from the text {result.side} them."
            misses = ", ".join(f"{written!r} for {word}" for word, written in result.misses[:3])
            yield Finding("Recall", f"{text} It wrote {misses}." if misses else text)
            passed &= result.passed
        verdict = "Passed." if passed else f"Failed. {_WHY_RECALL_FAILS}"
        yield from _verdict("Weights", verdict, not passed, engine.info)


def _verdict(topic: str, verdict: str, is_a_fault: bool, info: ModelInfo) -> Iterator[Finding]:
    setup = f"It ran on {info.device} in {info.dtype}, with quantization {info.quantization}."
    yield Finding(topic, f"{verdict} {setup}", is_a_fault)
    yield Finding("Step path", info.step_path)
    if info.notice:
        yield Finding("Notice", info.notice)
