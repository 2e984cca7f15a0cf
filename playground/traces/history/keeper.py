"""Keeps runs without holding anything up: one thread does all of the history's work, in the order asked."""

import json
import logging
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakSet

from playground.errors import HistoryError, presentable
from playground.traces.files import from_document
from playground.traces.history.entries import entry_of, settings_in, with_differences
from playground.traces.history.store import Entry, HistoryStore, Row
from playground.traces.trace import Trace

log = logging.getLogger(__name__)

_UNDOABLE = 32  # deleted runs, which are held in memory alone
_LISTED = 2048  # runs whose settings are held for the list
_UNTOLD = 256  # visitors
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
        self._deleted: WeakSet[Trace] = WeakSet()  # which a fork in memory must no longer show
        self._undoable: OrderedDict[tuple[str, str], Row] = OrderedDict()
        self._settings_of = lru_cache(_LISTED)(self._read_settings)
        self._troubles: OrderedDict[str, str] = OrderedDict()

    @property
    def is_on(self) -> bool:
        return self._store is not None

    def remember(self, visitor: str, run: Shown) -> str:
        """The id by which the run can be reopened."""
        run_id = self._ids.setdefault(run.trace, uuid4().hex)
        if run.trace.kind == "text":
            _note(self._recent, (visitor, run_id), run, _REMEMBERED)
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

    def last_trouble(self, visitor: str) -> str:
        """It is told once. A slow disk may fail long after the player has stopped listening."""
        return " ".join(filter(None, [self._troubles.pop(visitor, ""), self._notices()]))

    def listing(self, visitor: str, words: str, starred_only: bool, count: int) -> Future[list[Row]]:
        """Runs of one prompt also get the settings in which they differ."""

        def find(store: HistoryStore) -> list[Row]:
            rows = store.search(visitor, words, starred_only, count)
            return with_differences(rows, partial(self._settings_of, visitor))

        return self.ask(find)

    def reopen(self, visitor: str, run_id: str) -> Future[Shown]:
        def find() -> Shown:
            recent = self._recent.get((visitor, run_id))
            if recent and recent.parent and recent.parent[0] in self._deleted:
                return recent._replace(parent=None)
            return recent or self._read(visitor, run_id)

        return self._worker.submit(find)

    def delete(self, visitor: str, run_id: str) -> Future[None]:
        traces = self._traces_with(run_id)

        def delete(store: HistoryStore) -> None:
            if row := store.delete(visitor, run_id):
                self._recent.pop((visitor, run_id), None)
                self._deleted.update(traces)
                _note(self._undoable, (visitor, run_id), row, _UNDOABLE)

        return self.ask(delete)

    def undo_delete(self, visitor: str, run_id: str) -> Future[None]:
        traces = self._traces_with(run_id)

        def restore(store: HistoryStore) -> None:
            if (visitor, run_id) not in self._undoable:
                raise HistoryError("That run can no longer be brought back.")
            store.put(self._undoable[visitor, run_id])
            del self._undoable[visitor, run_id]
            self._deleted -= traces

        return self.ask(restore)

    def ask(self, question: Callable[[HistoryStore], Result]) -> Future[Result]:
        return self._worker.submit(lambda: question(self._open()))

    def _open(self) -> HistoryStore:
        if self._store is None:
            raise HistoryError("The history is off on this server.")
        return self._store

    def _traces_with(self, run_id: str) -> set[Trace]:
        """A run that was reopened is in memory more than once."""
        known = (reference() for reference in self._ids.keyrefs())
        return {trace for trace in known if trace is not None and self._ids[trace] == run_id}

    def _read_settings(self, visitor: str, run_id: str) -> dict[str, str]:
        try:
            return settings_in(self._open().read(visitor, run_id))
        except HistoryError:  # opening it will say why
            return {}

    def _add(self, visitor: str, make: Callable[[], Entry]) -> str:
        if self._store is None:
            return ""
        try:
            self._store.add(visitor, make())
        except Exception as error:
            cause = presentable(error, "Keeping it")
            log.warning("A run was not kept in the history. %s", cause)
            _note(self._troubles, visitor, f"A run was not kept. {cause}", _UNTOLD)
            return f"This run is not in the history. {cause}"
        if notices := self._notices():
            _note(self._troubles, visitor, notices, _UNTOLD)
        return notices

    def _notices(self) -> str:
        notices = self._store.notices if self._store else []
        return " ".join([notices.pop(0) for _ in range(len(notices))])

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


def _note(latest: OrderedDict[Any, Any], key: object, value: object, most: int) -> None:
    latest[key] = value
    if len(latest) > most:
        latest.popitem(last=False)
