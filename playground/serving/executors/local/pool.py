"""The loaded models, within one memory budget."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Condition, Lock
from time import monotonic

from playground.engines.loader import Loader
from playground.engines.recognition import ready_loader, room_for_prompts
from playground.errors import PlaygroundError
from playground.models.spec import ModelSpec
from playground.serving.background import BackgroundWork
from playground.serving.executors.base import LoadedModel, load_and_describe
from playground.status import Progress, Status, ignore_progress

log = logging.getLogger(__name__)


class _HeldModel:
    loading: BackgroundWork[LoadedModel]

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.model: LoadedModel | None = None
        self.users = 0
        self.last_used = monotonic()


class Pool:
    """Loads run on their own threads, so they never stall the runs in flight."""

    def __init__(self, budget: int | None = None) -> None:
        self._budget = budget
        self._entries: dict[ModelSpec, _HeldModel] = {}
        self._changed = Condition()
        self._one_load_at_a_time = Lock()

    @contextmanager
    def lease(self, spec: ModelSpec, progress: Progress) -> Iterator[LoadedModel]:
        """The model, loaded if need be. It is not evicted while it is leased."""
        with self._changed:
            entry = self._entry(spec)
            entry.users += 1
        try:
            yield entry.loading.wait(progress)
        finally:
            with self._changed:
                entry.users -= 1
                entry.last_used = monotonic()
                self._changed.notify_all()

    def loaded(self) -> dict[ModelSpec, LoadedModel]:
        with self._changed:
            return {spec: entry.model for spec, entry in self._entries.items() if entry.model}

    def unload_if_changed(self, spec: ModelSpec) -> None:
        """The next lease then loads the new files. While they are gone or half written, the model stays."""
        from playground.models.files import find_files

        model = self.loaded().get(spec)
        if model is None or not (spec.source.is_local or any(one.source.is_local for one in spec.adapters)):
            return
        with suppress(PlaygroundError):
            if find_files(spec).fingerprint() != model.engine.info.fingerprint:
                ready_loader(spec, budget=self._budget)
                with self._one_load_at_a_time:
                    if self.loaded().get(spec) is model:
                        self._unload(self._entries[spec], ignore_progress)
                        log.info("Unloaded %s, since its files have changed", spec.label)

    def close(self) -> None:
        for model in self.loaded().values():
            model.engine.close()
        self._entries.clear()

    def _entry(self, spec: ModelSpec) -> _HeldModel:
        if spec not in self._entries:
            entry = self._entries[spec] = _HeldModel(spec)
            entry.loading = BackgroundWork(
                f"Loading {spec.label}", lambda progress: self._fill(entry, progress)
            )
        return self._entries[spec]

    def _fill(self, entry: _HeldModel, progress: Progress) -> LoadedModel:
        spec = entry.spec
        evicted: list[ModelSpec] = []
        try:
            loader = ready_loader(spec, progress, self._budget)
            progress(Status("loading", f"Loading {spec.label} after another model"))
            with self._one_load_at_a_time:
                self._share_among_prompts(budget=0)  # they go before any model does
                try:
                    evicted = self._make_room(loader, progress)
                    progress(Status("loading", f"Loading {spec.label}"))
                    entry.model = model = load_and_describe(loader)
                finally:
                    self._share_among_prompts(self._budget or loader.memory_budget)
        except BaseException:
            with self._changed:
                self._entries.pop(spec, None)
                for other in evicted:
                    self._entry(other)
            raise
        return model

    def _share_among_prompts(self, budget: int) -> None:
        engines = [model.engine for model in self.loaded().values()]
        room = room_for_prompts(budget, sum(engine.info.bytes_held for engine in engines))
        for engine in engines:
            engine.keep_prompts_within(room // len(engines))

    def _make_room(self, loader: Loader, progress: Progress) -> list[ModelSpec]:
        evicted, room = [], (self._budget or loader.memory_budget) - loader.bytes_needed

        def is_crowded() -> bool:
            held = [model.engine.info.bytes_held for model in self.loaded().values()]
            # A budget of the user's own may fill a card further than a loader would.
            return sum(held) > room or (bool(held) and not self._budget and not loader.has_room())

        while is_crowded():
            with self._changed:
                held = (entry for entry in self._entries.values() if entry.model)
                victim = min(held, key=lambda entry: (entry.users > 0, entry.last_used))
            self._unload(victim, progress)
            evicted.append(victim.spec)
            log.info("Unloaded %s to make room", victim.spec.label)
        return evicted

    def _unload(self, entry: _HeldModel, progress: Progress) -> None:
        with self._changed:
            # Out of the table it gains no new users, so a busy model cannot hold this off for ever.
            self._entries.pop(entry.spec, None)
            while entry.users:
                progress(Status("loading", f"Waiting for the runs on {entry.spec.label} to finish"))
                self._changed.wait()
        assert entry.model
        entry.model.engine.close()
