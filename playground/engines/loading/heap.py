"""How the process's threads get memory from glibc."""

import ctypes
import os
import sys

_M_ARENA_MAX = -8  # from malloc.h


def share_one_heap() -> None:
    """Call it before threads start: those that have a heap of their own pass it on when they end.

    Models load and compute on threads. A thread's own heap returns large buffers to the system after each
    use, which costs a convolution a fault for every page, and yet cannot be fully trimmed after an unload.
    """
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)(_M_ARENA_MAX, 1)
