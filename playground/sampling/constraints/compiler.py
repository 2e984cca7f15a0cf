"""Compiles a regex in a process of its own, since a short one can take any amount of time and memory."""

import os
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from threading import BoundedSemaphore

import numpy as np
from numpy.typing import NDArray

from playground.errors import PlaygroundError, QueueFullError

DEAD, START = 0, 1
_WORKER = Path(__file__).with_name("worker.py")
# The worker limits its own processor time, which a busy machine does not use up. This is only a last resort.
_SECONDS = 300
_workers = BoundedSemaphore(8)


@lru_cache(maxsize=8)
def byte_automaton(regex: str, setting: str) -> NDArray[np.int32]:
    """The table that `worker.py` describes."""
    command = [sys.executable, "-P", str(_WORKER), setting]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    try:
        with _workers:
            done = subprocess.run(
                command, input=regex.encode(), capture_output=True, timeout=_SECONDS, env=environment
            )
    except subprocess.TimeoutExpired:
        raise QueueFullError(f"This machine is too busy to compile {setting}. Try again shortly.") from None
    if done.returncode == 1 and b"MemoryError" not in done.stderr:
        raise RuntimeError(f"The compiler of constraints failed: {done.stderr.decode(errors='replace')}")
    if done.returncode == 3:
        raise PlaygroundError(f"{setting} has a part that no text can match. Leave that part out.", setting)
    if done.returncode:
        raise too_complex(setting)
    return np.frombuffer(done.stdout, np.int32).reshape(-1, 256)


def too_complex(setting: str) -> PlaygroundError:
    cures = {
        "json_schema": "Lower or drop large counts such as maxLength and maxItems, or nest less deeply",
        "regex": "Use smaller counts, and fewer repeats that overlap",
        "choices": "Give fewer or shorter ones",
    }
    return PlaygroundError(f"{setting} is too complex to enforce. {cures[setting]}.", setting)
