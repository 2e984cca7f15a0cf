"""Keeps torch's CPU workers quick when threads take turns at computing."""

import ctypes
import sys

_SOFT_PAUSE = 1


def dismiss_workers() -> None:
    """End the calling thread's OpenMP workers. They come back at its next parallel operation.

    Each thread that computes keeps a team of its own. Once they outnumber the cores, GNU OpenMP has them
    sleep between operations and not spin, and waking them thousands of times slows a step by a third.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)
