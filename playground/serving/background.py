"""Slow work, such as a download, that callers wait for together."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock, Thread
from typing import Generic, TypeVar

from playground.errors import PlaygroundError, presentable
from playground.serving.jobs import StopDownloadError
from playground.status import Progress, Status

Result = TypeVar("Result")


class DownloadCancelledError(PlaygroundError):
    """The download was stopped on request. The files that it had finished are kept."""


class _Stopped(BaseException):
    """Not an Exception, so that no loader takes it for a failure and tries another file."""


class BackgroundWork(Generic[Result]):
    """Slow work on a thread of its own, which any number of callers can watch or walk away from."""

    def __init__(self, action: str, work: Callable[[Progress], Result]) -> None:
        self._status = Status("loading", action)
        self._future: Future[Result] = Future()
        self._error: PlaygroundError | None = None
        self._waiting, self._unwanted, self._lock = 0, False, Lock()
        Thread(target=self._run, args=(action, work), name=action, daemon=True).start()

    @property
    def failed(self) -> bool:
        return self._error is not None

    @property
    def result(self) -> Result | None:
        return self._future.result() if self._future.done() and not self.failed else None

    def wait(self, progress: Progress) -> Result:
        """Report progress until the work ends. `progress` may raise, to stop waiting."""
        with self._lock:
            self._waiting, self._unwanted = self._waiting + 1, False
        try:
            while not self._future.done():
                progress(self._status)
                wait([self._future], timeout=0.1)
        except StopDownloadError as stop:
            with self._lock:
                self._unwanted |= stop.for_everyone or self._waiting == 1
            raise
        finally:
            with self._lock:
                self._waiting -= 1
        if self._error:
            raise presentable(self._error, "")
        return self._future.result()

    def _run(self, action: str, work: Callable[[Progress], Result]) -> None:
        try:
            self._future.set_result(work(self._report))
            return
        except _Stopped:
            self._error = DownloadCancelledError(
                "The download was cancelled. Choose the model again to go on.", "model"
            )
        except Exception as error:
            self._error = presentable(error, action)
        self._future.set_exception(self._error)

    def _report(self, status: Status) -> None:
        if self._unwanted and status.stage == "downloading":
            raise _Stopped
        self._status = status
