"""Slow work, such as a download, that callers wait for together."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Generic, TypeVar

from playground.errors import PlaygroundError, presentable
from playground.status import Progress, Status

Result = TypeVar("Result")


class BackgroundWork(Generic[Result]):
    """Slow work on a thread of its own, which any number of callers can watch or walk away from."""

    def __init__(self, action: str, work: Callable[[Progress], Result]) -> None:
        self._status = Status("loading", action)
        self._future: Future[Result] = Future()
        self._error: PlaygroundError | None = None
        Thread(target=self._run, args=(action, work), name=action, daemon=True).start()

    @property
    def failed(self) -> bool:
        return self._error is not None

    @property
    def result(self) -> Result | None:
        return self._future.result() if self._future.done() and not self.failed else None

    def wait(self, progress: Progress) -> Result:
        """Report progress until the work ends. `progress` may raise, to stop waiting."""
        while not self._future.done():
            progress(self._status)
            wait([self._future], timeout=0.1)
        if self._error:
            raise presentable(self._error, "")
        return self._future.result()

    def _run(self, action: str, work: Callable[[Progress], Result]) -> None:
        try:
            self._future.set_result(work(lambda status: setattr(self, "_status", status)))
        except Exception as error:
            self._error = presentable(error, action)
            self._future.set_exception(self._error)
