"""The device, the dtype that suits it, and its memory."""

import ctypes
import gc
import logging
import re
import sys
from functools import cache
from pathlib import Path
from threading import Lock

import psutil
import torch

from playground import process
from playground.devices import cards, mps
from playground.errors import PlaygroundError
from playground.status import format_bytes

log = logging.getLogger(__name__)

# Building a model changes torch's default dtype for the whole process, so one thread does it at a time.
BUILDING = Lock()

# The rest is for activations, logits and whatever else runs on the machine.
_SHARE_FOR_WEIGHTS = 0.85
_SHARE_KEPT_FREE = 0.1  # of a card, however much of it other programs hold
_USUAL_LARGEST_PART = 1_250_000_000  # the embeddings of an 8B model
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# The least that was ever in use on each card outside torch. Later readings may include llama.cpp's
# models, which are ours to unload, so they say nothing about what could fit.
_held_by_others: dict[int, int] = {}


def pick_device(name: str, for_torch: bool = True) -> torch.device:
    """llama.cpp has kernels of its own, so for it any card will do that torch can see."""
    if name == "cpu":
        return torch.device(name)
    usable = cards.usable() if for_torch else cards.seen()
    present = ["cuda", *(f"cuda:{index}" for index in usable)] if usable else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    chosen = present[0] if name == "auto" else name
    if chosen not in present:
        message = f"device must be one of auto, {', '.join(present)} on this machine; got {name!r}."
        obstacle = cards.obstacle(name) if name.startswith("cuda") else None
        raise PlaygroundError(f"{message} {obstacle}" if obstacle else message, "device")
    if chosen.startswith("cuda"):
        process.prepare_for_a_card()
    if for_torch and (notice := cards.notice(name)):
        _warn_once(notice)
    # To torch, plain "cuda" is the first card.
    return torch.device(f"cuda:{usable[0]}" if chosen == "cuda" and usable[0] else chosen)


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if oldest_capability(device) >= (8, 0) else torch.float16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    # Most CPUs multiply bfloat16 several times slower than float32.
    return torch.float32


def memory_budget(device: torch.device, largest_part: int = _USUAL_LARGEST_PART) -> int:
    """The bytes that weights may take on this device. Plain "cuda" stands for all the cards.

    Where a model passes from one card to the next, room for up to its largest part stays empty.
    """
    if device.type == "cuda":
        sizes = [capacity_of(card) for card in cards_of(device)]
        return max(*sizes, sum(max(size - largest_part, 0) for size in sizes[:-1]) + sizes[-1])
    total = torch.mps.recommended_max_memory() if device.type == "mps" else _main_memory()
    return int(total * _SHARE_FOR_WEIGHTS)


def budget_beside(device: torch.device) -> int:
    """The bytes of weights that main memory can hold besides the device's. 0 where the two are one."""
    is_apart = device.type == "cuda" and not any(map(_shares_main_memory, cards_of(device)))
    return memory_budget(torch.device("cpu")) if is_apart else 0


def cards_of(device: torch.device) -> list[int]:
    return (cards.usable() or cards.seen()) if device.index is None else [device.index]


def oldest_capability(device: torch.device) -> tuple[int, int]:
    return min(torch.cuda.get_device_capability(card) for card in cards_of(device) or [0])


def capacity_of(card: int, working: int = 0) -> int:
    """The room for weights once every model of ours has left. `working` bytes stay free beside them."""
    free, total = _free_and_total(card)
    others = total - free - torch.cuda.memory_reserved(card)
    others = _held_by_others[card] = min(others, _held_by_others.get(card, others))
    return _for_weights(total, total - others, working)


def room_on(card: int) -> int:
    """The room for more weights, as things are now."""
    free, total = _free_and_total(card)
    ours = _for_weights(total, free + torch.cuda.memory_reserved(card), 0)
    return max(ours - torch.cuda.memory_allocated(card), 0)


def free_on(card: int) -> int:
    """All that torch could still allocate."""
    reusable = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return _free_and_total(card)[0] + reusable


def no_room(model: str, bytes_needed: int, device: torch.device) -> PlaygroundError:
    free = " and ".join(f"{format_bytes(free_on(card))} on cuda:{card}" for card in cards_of(device))
    cure = "Close what else uses the card, or use quantization."
    return PlaygroundError(
        f"{model} needs {format_bytes(bytes_needed)}, and only {free} is free. {cure}", "model"
    )


@cache
def _warn_once(notice: str) -> None:
    log.warning(notice)


def _shares_main_memory(card: int) -> bool:
    """As the cards of DGX Spark and Jetson do. ZeroGPU's emulated card does not say."""
    return bool(getattr(torch.cuda.get_device_properties(card), "is_integrated", False))


def _free_and_total(card: int) -> tuple[int, int]:
    if not _shares_main_memory(card):
        return torch.cuda.mem_get_info(card)
    # CUDA counts the system's file cache as used, and after a download that is nearly all of the memory.
    return min(psutil.virtual_memory().available, _main_memory()), _main_memory()


def _main_memory() -> int:
    return min([psutil.virtual_memory().total, *_container_limits()])


def _for_weights(total: int, available: int, working: int) -> int:
    kept_free = max(total * _SHARE_KEPT_FREE, working)
    return max(int(min(total * _SHARE_FOR_WEIGHTS, available - kept_free)), 0)


def _container_limits() -> list[int]:
    texts = [path.read_text() for path in map(Path, _CONTAINER_LIMITS) if path.is_file()]
    return [int(text) for text in texts if re.fullmatch(r"\d+\s*", text)]


def trim_heap() -> None:
    if sys.platform == "linux":  # glibc keeps freed memory for itself until it is asked
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)


def return_freed_memory() -> None:
    gc.collect()
    trim_heap()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available() and mps.IN_USE.acquire(blocking=False):
        try:
            torch.mps.empty_cache()
        finally:
            mps.IN_USE.release()
