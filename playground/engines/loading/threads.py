"""How torch's threads on a CPU wait for each other."""

import os
import sys

_SPINS = "2000"


def wait_briefly() -> None:
    """Call it before torch is imported, since libgomp reads its settings only as it loads.

    By default a thread that waits spins for milliseconds. Beside another busy process, it so keeps a core
    from the very thread that it waits for. A short spin still bridges the gap between two operators.
    """
    if sys.platform == "linux" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
