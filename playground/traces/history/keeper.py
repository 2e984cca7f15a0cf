"""Keeps runs without holding anything up: one thread does all of the history's work, in the order asked."""

import json
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet

from playground.errors import presentable
from playground.frames import Trace
from playground.traces.files import from_document
from playground.traces.history.entries import entry_of
from playground.traces.history.store import DamagedHistoryError, Entry, HistoryError, HistoryStore

_REMEMBERED = 64  # text runs in memory, from which a reloaded page gets its chat even without a store

Result = TypeVar("Result")


class Shown(NamedTuple):
    """A run as the player shows it: a fork stands beside its parent."""

    trace: Trace
    parent: tuple[Trace, int] | None = None  # with the step that the fork left it at
    from_file: bool = False


class Keeper:
    def __init__(self, store: HistoryStore | None) -> None:
        self._store = store
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="history")
        self._ids: WeakKeyDictionary[Trace, str] = WeakKeyDictionary()
        self._kept: WeakSet[Trace] = WeakSet()
        self._recent: OrderedDict[tuple[str, str], Shown] = OrderedDict()

    @property
    def is_on(self) -> bool:
        return self._store is not None

    def remember(self, visitor: str, run: Shown) -> str:
        """The id by which the run can be reopened."""
        run_id = self._ids.setdefault(run.trace, uuid4().hex)
        if run.trace.kind == "text":
            self._recent[visitor, run_id] = run
            if len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
        return run_id

    def keep(self, visitor: str, run: Shown) -> Future[str]:
        """A fork's parent is kept too, also if it came from a file or a sweep."""
        if run.parent and run.parent[0] not in self._kept:
            self.keep(visitor, Shown(run.parent[0]))
        self._kept.add(run.trace)
        run_id = self.remember(visitor, run)
        lineage = (self._ids[run.parent[0]], run.parent[1]) if run.parent else ()
        return self.keep_entry(visitor, lambda: entry_of(run.trace, run_id, *lineage))

    def keep_entry(self, visitor: str, make: Callable[[], Entry]) -> Future[str]:
        """It never fails. Its result is empty, or says what went wrong."""
        return self._worker.submit(self._add, visitor, make)

    def reopen(self, visitor: str, run_id: str) -> Future[Shown]:
        recent = self._recent.get((visitor, run_id))
        return self._worker.submit(lambda: recent or self._read(visitor, run_id))

    def delete(self, visitor: str, run_id: str) -> Future[None]:
        self._recent.pop((visitor, run_id), None)
        return self.ask(lambda store: store.delete(visitor, run_id))

    def ask(self, question: Callable[[HistoryStore], Result]) -> Future[Result]:
        return self._worker.submit(lambda: question(self._open()))

    def _open(self) -> HistoryStore:
        if self._store is None:
            raise HistoryError("The history is off on this server.")
        return self._store

    def _add(self, visitor: str, make: Callable[[], Entry]) -> str:
        if self._store is None:
            return ""
        try:
            entry = make()
            try:
                self._store.add(visitor, entry)
            except DamagedHistoryError as error:
                self._store.add(visitor, entry)
                return str(error)
        except Exception as error:
            return f"This run is not in the history. {presentable(error, 'Keeping it')}"
        return ""

    def _read(self, visitor: str, run_id: str) -> Shown:
        entry = self._open().read(visitor, run_id)
        trace = self._trace(entry)
        if entry.parent is None or entry.fork_step is None:
            return Shown(trace)
        try:
            return Shown(trace, (self._trace(self._open().read(visitor, entry.parent)), entry.fork_step))
        except HistoryError:  # the parent has been deleted
            return Shown(trace)

    def _trace(self, entry: Entry) -> Trace:
        trace = from_document(json.loads(entry.content))
        self._ids[trace] = entry.id
        self._kept.add(trace)
        return trace
