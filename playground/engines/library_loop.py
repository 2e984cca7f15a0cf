"""Steps a loop that a library owns, such as a diffusers pipeline, without rewriting it."""

import ctypes
import sys
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar

Step = TypeVar("Step")
_SOFT_PAUSE = 1


class _Abandoned(BaseException):
    """Unwinds the library's loop. It is no Exception, so that the library cannot swallow it."""


class LibraryLoop(Generic[Step]):
    """The loop has a thread of its own, which computes only while `advance` waits for it.

    `work` is given a function to call after each step, and what it returns counts as the last step.
    """

    def __init__(self, work: Callable[[Callable[[Step], None]], Step]) -> None:
        self.finished = False
        self._go_on: SimpleQueue[bool] = SimpleQueue()
        self._results: SimpleQueue[Step | Exception] = SimpleQueue()
        self._thread = Thread(target=self._run, args=(work,), name="library loop", daemon=True)

    def advance(self) -> Step:
        dismiss_workers()
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._go_on.put(True)
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._thread.is_alive():
            self._go_on.put(False)
            self._thread.join()

    def _run(self, work: Callable[[Callable[[Step], None]], Step]) -> None:
        result: Step | Exception
        try:
            result = work(self._hand_over)
        except _Abandoned:
            return
        except Exception as error:
            result = error
        self.finished = True
        self._results.put(result)

    def _hand_over(self, step: Step) -> None:
        self._results.put(step)
        if not self._go_on.get():
            raise _Abandoned


def dismiss_workers() -> None:
    """End the calling thread's OpenMP workers. They come back at its next parallel operation.

    Each thread that computes keeps a team of its own. Once they outnumber the cores, GNU OpenMP has them
    sleep between operations and not spin, and waking them thousands of times slows a step by a third.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_SOFT_PAUSE)
