"""The model for requests that name none."""

from collections.abc import Callable
from threading import Lock

from playground import catalog
from playground.serving.access import ModelAccess
from playground.serving.background import BackgroundWork
from playground.status import Progress


class DefaultModel:
    """Unless the options name it, it is chosen on first need, and again after a failure."""

    def __init__(
        self, named: str | None, access: ModelAccess, fetch: Callable[[Progress], catalog.Default]
    ) -> None:
        self._named, self._access, self._fetch = named, access, fetch
        self._choosing: BackgroundWork[catalog.Default] | None = None
        self._lock = Lock()

    @property
    def chosen(self) -> catalog.Default | None:
        if self._named:
            return catalog.Default(self._access.shown(self._named))
        return self._choosing.result if self._choosing else None

    def wait(self, progress: Progress) -> str:
        if self._named:
            return self._access.shown(self._named)
        with self._lock:
            if self._choosing is None or self._choosing.failed:
                self._choosing = BackgroundWork("Choosing a model for this machine", self._fetch)
            choosing = self._choosing
        return choosing.wait(progress).name
