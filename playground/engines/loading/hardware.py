"""The device, the dtype that suits it, and its memory."""

import ctypes
import gc
import re
import sys
from pathlib import Path
from threading import Lock
from typing import Any

import psutil
import torch

from playground.errors import PlaygroundError

# Building a model changes torch's default dtype for the whole process, so one thread does it at a time.
BUILDING = Lock()

# The rest is for activations, logits and whatever else runs on the machine.
_SHARE_FOR_WEIGHTS = 0.85
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def pick_device(name: str) -> torch.device:
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda", *(f"cuda:{index}" for index in range(cards))] if cards else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        return torch.device(present[0])
    if name not in present:
        message = f"device must be one of auto, {', '.join(present)} on this machine; got {name!r}."
        raise PlaygroundError(message, "device")
    return torch.device(name)


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    # Most CPUs multiply bfloat16 several times slower than float32.
    return torch.float32


def memory_budget(device: torch.device) -> int:
    """The bytes that weights may take on this device. Plain "cuda" stands for all the cards."""
    if device.type == "cuda":
        total = sum(torch.cuda.get_device_properties(card).total_memory for card in _cards(device))
    elif device.type == "mps":
        total = torch.mps.recommended_max_memory()
    else:
        total = min([psutil.virtual_memory().total, *_container_limits()])
    return int(total * _SHARE_FOR_WEIGHTS)


def device_map(device: torch.device, bytes_needed: int) -> dict[str, Any]:
    """Arguments for `from_pretrained`: the emptiest card if the weights fit on it, else all the cards."""
    if device.type != "cuda":
        return {"device_map": {"": device}}
    room = {card: _room_on(card) for card in _cards(device)}
    emptiest = max(room, key=room.__getitem__)
    if bytes_needed <= room[emptiest] or len(room) == 1:
        return {"device_map": {"": torch.device("cuda", emptiest)}}
    return {"device_map": "balanced", "max_memory": room}


def _cards(device: torch.device) -> list[int]:
    return list(range(torch.cuda.device_count())) if device.index is None else [device.index]


def _room_on(card: int) -> int:
    free, total = torch.cuda.mem_get_info(card)
    reusable = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return max(int(free + reusable - total * (1 - _SHARE_FOR_WEIGHTS)), 0)


def _container_limits() -> list[int]:
    texts = [path.read_text() for path in map(Path, _CONTAINER_LIMITS) if path.is_file()]
    return [int(text) for text in texts if re.fullmatch(r"\d+\s*", text)]


def return_freed_memory() -> None:
    gc.collect()
    if sys.platform == "linux":  # glibc keeps freed memory for itself until it is asked
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
