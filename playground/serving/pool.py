"""The loaded models, within one memory budget."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Condition, Lock, Thread
from time import monotonic
from typing import Any, Generic, TypeVar

from playground import engines
from playground.engines.base import Engine, Loader, ModelInfo
from playground.errors import PlaygroundError, presentable
from playground.settings.loading import LoadOptions
from playground.status import Progress, Status, format_bytes

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Key = tuple[str, LoadOptions]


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


class _PoolEntry:
    loading: BackgroundWork[Engine[Any]]

    def __init__(self, key: Key) -> None:
        self.key = key
        self.engine: Engine[Any] | None = None
        self.users = 0
        self.last_used = monotonic()


class Pool:
    """Loads run on their own threads, so they never stall the runs in flight."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget
        self._slots: dict[Key, _PoolEntry] = {}
        self._changed = Condition()
        self._one_load_at_a_time = Lock()

    @contextmanager
    def lease(self, name: str, options: LoadOptions, progress: Progress) -> Iterator[Engine[Any]]:
        """The engine, loaded if need be. It is not evicted while it is leased."""
        with self._changed:
            slot = self._slot((name, options))
            slot.users += 1
        try:
            yield slot.loading.wait(progress)
        finally:
            with self._changed:
                slot.users -= 1
                slot.last_used = monotonic()
                self._changed.notify_all()

    def loaded(self) -> dict[Key, Engine[Any]]:
        with self._changed:
            return {key: slot.engine for key, slot in self._slots.items() if slot.engine}

    def close(self) -> None:
        for engine in self.loaded().values():
            engine.close()
        self._slots.clear()

    def _slot(self, key: Key) -> _PoolEntry:
        if key not in self._slots:
            slot = self._slots[key] = _PoolEntry(key)
            slot.loading = BackgroundWork(f"Loading {key[0]}", lambda progress: self._fill(slot, progress))
        return self._slots[key]

    def _fill(self, slot: _PoolEntry, progress: Progress) -> Engine[Any]:
        name, options = slot.key
        evicted: list[Key] = []
        try:
            loader = engines.recognise(name, options, progress)
            budget = self._budget or loader.memory_budget
            loader.check_fits(budget)
            loader.download()
            progress(Status("loading", f"Loading {name} after another model"))
            with self._one_load_at_a_time:
                evicted = self._make_room(loader, budget, progress)
                progress(Status("loading", f"Loading {name}"))
                slot.engine = engine = loader.load()
        except Exception:
            with self._changed:
                self._slots.pop(slot.key, None)
                for key in evicted:
                    self._slot(key)
            raise
        log_loaded(engine.info)
        return engine

    def _make_room(self, loader: Loader, budget: int, progress: Progress) -> list[Key]:
        evicted = []
        while sum(engine.info.bytes_held for engine in self.loaded().values()) + loader.bytes_needed > budget:
            with self._changed:
                held = (slot for slot in self._slots.values() if slot.engine)
                victim = min(held, key=lambda slot: (slot.users > 0, slot.last_used))
                # Out of the table it gains no new users, so a busy model cannot hold this load off for ever.
                del self._slots[victim.key]
                while victim.users:
                    progress(Status("loading", f"Waiting for the runs on {victim.key[0]} to finish"))
                    self._changed.wait()
            assert victim.engine
            victim.engine.close()
            evicted.append(victim.key)
            log.info("Unloaded %s to make room", victim.key[0])
        return evicted


def log_loaded(info: ModelInfo) -> None:
    log.info("Loaded %s on %s in %s (%s)", info.name, info.device, info.dtype, format_bytes(info.bytes_held))
