"""The loaded models, within one memory budget."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock
from time import monotonic

from playground import engines
from playground.engines.base import Loader
from playground.serving.background import BackgroundWork
from playground.serving.executors.base import LoadedModel, ModelKey, load_as
from playground.status import Progress, Status

log = logging.getLogger(__name__)


class _HeldModel:
    loading: BackgroundWork[LoadedModel]

    def __init__(self, key: ModelKey) -> None:
        self.key = key
        self.model: LoadedModel | None = None
        self.users = 0
        self.last_used = monotonic()


class Pool:
    """Loads run on their own threads, so they never stall the runs in flight."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget
        self._entries: dict[ModelKey, _HeldModel] = {}
        self._changed = Condition()
        self._one_load_at_a_time = Lock()

    @contextmanager
    def lease(self, key: ModelKey, progress: Progress) -> Iterator[LoadedModel]:
        """The model, loaded if need be. It is not evicted while it is leased."""
        with self._changed:
            entry = self._entry(key)
            entry.users += 1
        try:
            yield entry.loading.wait(progress)
        finally:
            with self._changed:
                entry.users -= 1
                entry.last_used = monotonic()
                self._changed.notify_all()

    def loaded(self) -> dict[ModelKey, LoadedModel]:
        with self._changed:
            return {key: entry.model for key, entry in self._entries.items() if entry.model}

    def close(self) -> None:
        for model in self.loaded().values():
            model.engine.close()
        self._entries.clear()

    def _entry(self, key: ModelKey) -> _HeldModel:
        if key not in self._entries:
            entry = self._entries[key] = _HeldModel(key)
            entry.loading = BackgroundWork(
                f"Loading {key.location}", lambda progress: self._fill(entry, progress)
            )
        return self._entries[key]

    def _fill(self, entry: _HeldModel, progress: Progress) -> LoadedModel:
        key = entry.key
        evicted: list[ModelKey] = []
        try:
            loader = engines.fetch(key.location, key.options, progress, self._budget)
            progress(Status("loading", f"Loading {key.location} after another model"))
            with self._one_load_at_a_time:
                evicted = self._make_room(loader, progress)
                progress(Status("loading", f"Loading {key.location}"))
                entry.model = model = load_as(key, loader)
        except BaseException:
            with self._changed:
                self._entries.pop(key, None)
                for other in evicted:
                    self._entry(other)
            raise
        return model

    def _make_room(self, loader: Loader, progress: Progress) -> list[ModelKey]:
        evicted, room = [], (self._budget or loader.memory_budget) - loader.bytes_needed

        def is_crowded() -> bool:
            held = [model.engine.info.bytes_held for model in self.loaded().values()]
            # A budget of the user's own may fill a card further than a loader would.
            return sum(held) > room or (bool(held) and not self._budget and not loader.has_room())

        while is_crowded():
            with self._changed:
                held = (entry for entry in self._entries.values() if entry.model)
                victim = min(held, key=lambda entry: (entry.users > 0, entry.last_used))
                # Out of the table it gains no new users, so a busy model cannot hold this load off for ever.
                del self._entries[victim.key]
                while victim.users:
                    progress(Status("loading", f"Waiting for the runs on {victim.key.location} to finish"))
                    self._changed.wait()
            assert victim.model
            victim.model.engine.close()
            evicted.append(victim.key)
            log.info("Unloaded %s to make room", victim.key.location)
        return evicted
