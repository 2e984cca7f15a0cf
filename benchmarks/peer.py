"""llama.cpp's own llama-diffusion-cli, which the GGUF engine is checked and timed against."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

PEER = shutil.which("llama-diffusion-cli")
WHOLE_LOG = re.compile(rb"time per step: .*\n.*\n.*\n")  # its timings, then its answer
ATTEMPTS = 100  # on a busy machine most logs are cut


def peer_log(command: Sequence[str | Path], timeout: float | None = None) -> bytes:
    """The log of one run, through to the answer.

    The program exits without waiting for the thread that prints its log, so the end can be lost
    (common_log_main in llama.cpp). Only such a run is repeated.
    """
    for _ in range(ATTEMPTS):
        done = subprocess.run(command, capture_output=True, timeout=timeout)
        if done.returncode != 0:
            break
        if WHOLE_LOG.search(done.stderr):
            return done.stderr
    tail = done.stderr.decode(errors="replace")[-2000:]
    raise RuntimeError(f"{command[0]} gave no answer (exit status {done.returncode}):\n{tail}")
