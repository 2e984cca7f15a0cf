"""A sweep's traces on disk, so that they take no memory and outlive a kill."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from os import PathLike
from pathlib import Path
from threading import Lock
from weakref import finalize

from playground.errors import PlaygroundError
from playground.settings.description import draw_seed
from playground.traces.document import to_json
from playground.traces.files import from_document
from playground.traces.trace import Trace

_APPLICATION_ID = 0x44505357  # marks the file as a store
_TABLES = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, seconds REAL, trace BLOB);
    CREATE TABLE IF NOT EXISTS drawn (seed INTEGER);
    COMMIT;
"""


class RunStore:
    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        """Without a path, SQLite keeps a temporary file, which goes with this object or the process."""
        self._path, self._lock = os.path.expanduser(path or ""), Lock()  # noqa: PTH111
        with self._reporting():
            if self._path and not os.path.exists(self._path):  # noqa: PTH110  # pathlib raises for a long name
                Path(self._path).touch(0o600)  # SQLite gives its journal the same rights
            self._database = sqlite3.connect(self._path, check_same_thread=False, isolation_level=None)
            self.close = finalize(self, self._database.close)
            [marked], [pages] = (
                self._database.execute(f"PRAGMA {name}").fetchone()
                for name in ("application_id", "page_count")
            )
            if pages and marked != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            self._database.executescript(_TABLES)
        if self._path:
            with suppress(OSError):  # it is another user's
                Path(self._path).chmod(0o600)

    def seed(self) -> int:
        """It is drawn once, so that a sweep goes on with the seed that it began with."""
        with self._reporting():
            self._database.execute("INSERT OR IGNORE INTO drawn (rowid, seed) VALUES (1, ?)", [draw_seed()])
            return int(self._database.execute("SELECT seed FROM drawn").fetchone()[0])

    def is_empty(self) -> bool:
        with self._reporting():
            return self._database.execute("SELECT 1 FROM runs LIMIT 1").fetchone() is None

    def put(self, key: str, trace: Trace, seconds: float) -> None:
        packed = zlib.compress(to_json(trace).encode(errors="backslashreplace"), level=1)
        with self._reporting():
            self._database.execute("REPLACE INTO runs VALUES (?, ?, ?)", (key, seconds, packed))

    def get(self, key: str) -> tuple[Trace, float] | None:
        with self._reporting():
            row = self._database.execute("SELECT trace, seconds FROM runs WHERE key = ?", [key]).fetchone()
            return row and (_unpacked(row[0]), row[1])

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, zlib.error, OSError) as error:
            where = self._path or "The temporary folder"
            raise PlaygroundError(f"{where} cannot hold the sweep's runs: {error}.", "store") from None


@lru_cache(maxsize=4)  # each of a prompt's cells asks for the same exact run
def _unpacked(packed: bytes) -> Trace:
    return from_document(json.loads(zlib.decompress(packed)))
