"""Gives loaded weights memory of their own.

The libraries leave a weight that needs no conversion as a view of its file. Overwriting that file would
change the model, and truncating it would kill the process with a bus error.
"""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

_PIECE = 16 * 2**20  # bytes


@torch.no_grad()
def unmap(model: nn.Module) -> None:
    """Weights on a card, and those that were converted, are copies already and are not touched."""
    # Memory that torch has not allocated itself cannot be resized.
    borrowed = [tensor for tensor in _cpu_tensors(model) if not tensor.untyped_storage().resizable()]
    files = _mapped_files() if borrowed else []
    views = [(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in borrowed]
    copies: dict[object, Tensor] = {}
    for tensor, view in zip(borrowed, views, strict=True):
        if view not in copies:  # tied weights stay tied
            copies[view] = _copy(tensor.data, any(tensor.data_ptr() in file for file in files))
    for tensor, view in zip(borrowed, views, strict=True):
        tensor.data = copies[view]


def _cpu_tensors(model: nn.Module) -> Iterator[Tensor]:
    for module in model.modules():
        for held in (*module.parameters(False), *module.buffers(False), *vars(module).values()):
            is_plain = type(held) in (Tensor, nn.Parameter) and held.layout == torch.strided
            if is_plain and held.device.type == "cpu":
                yield held


def _copy(tensor: Tensor, from_a_file: bool) -> Tensor:
    """The file's pages are let go as they are copied, or the process would hold the model twice."""
    if not (from_a_file and tensor.is_contiguous()):
        return tensor.clone()
    copy, count = torch.empty_like(tensor), _PIECE // tensor.itemsize
    for source, target in zip(tensor.view(-1).split(count), copy.view(-1).split(count), strict=True):
        target.copy_(source)
        first, end = source.data_ptr(), source.data_ptr() + source.nbytes
        first, end = first + -first % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        if first < end and sys.platform == "linux":
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED
            )
    return copy


def _mapped_files() -> list[range]:
    """Their addresses. Empty off Linux, where the system takes the pages back once it needs them."""
    maps = Path("/proc/self/maps")
    rows = (line.split() for line in maps.read_bytes().splitlines()) if maps.exists() else ()
    return [range(*(int(edge, 16) for edge in row[0].split(b"-"))) for row in rows if int(row[4])]
