"""Apple's GPU is used by one thread at a time, since torch crashes when two threads send it work."""

from contextlib import AbstractContextManager, nullcontext
from threading import RLock

IN_USE = RLock()


def turn_on(device: str) -> AbstractContextManager[object]:
    """Waits for other threads to finish with the device, if it is Apple's."""
    return IN_USE if device.startswith("mps") else nullcontext()
