"""Bounds how many pictures are unpacked at once, since a small file may take half a gigabyte."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

_LARGE = 2048 * 2048  # pixels
# One large picture and one small at a time, so that a small one never waits for the large.
_lanes = {True: RLock(), False: RLock()}

if hasattr(os, "register_at_fork"):  # the thread that holds a lane does not exist in ZeroGPU's child
    os.register_at_fork(after_in_child=lambda: _lanes.update({True: RLock(), False: RLock()}))


@contextmanager
def turn_to_decode(pixels: int) -> Iterator[None]:
    """Hold it until the picture has been scaled down or let go."""
    with _lanes[pixels > _LARGE]:
        yield
    if pixels > _LARGE and sys.platform == "linux":  # glibc keeps freed memory for itself until it is asked
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
