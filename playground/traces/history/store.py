"""The history's SQLite file: its format, its bound on size, and whose entries a visitor may see."""

import logging
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from time import strftime, time
from typing import Any, Literal
from uuid import uuid4

from playground.errors import PlaygroundError

log = logging.getLogger(__name__)

VERSION = 1
FILE_NAME = "history.sqlite3"
OWNER = "owner"  # the user of this machine; every other visitor has a random name

_SHARES = 10  # a visitor may fill a tenth of the room, so that one cannot push out all the others
_OVERHEAD = 512  # bytes of a row's other columns and of its indexes, roughly
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# The content comes last, so that a listing does not read through it.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    id TEXT PRIMARY KEY,
    visitor TEXT NOT NULL,
    created REAL NOT NULL,
    kind TEXT NOT NULL,
    starred INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL,
    parent TEXT,
    fork_step INTEGER,
    model TEXT NOT NULL,
    title TEXT NOT NULL,
    answer TEXT NOT NULL,
    details TEXT NOT NULL,
    thumbnail TEXT,
    words TEXT NOT NULL,
    content BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_visitor ON entries (visitor, created);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_LISTED = """
SELECT e.id, e.created, e.kind, e.starred, e.parent, e.fork_step, e.model, e.title, e.answer, e.details,
       e.thumbnail, p.answer AS parent_answer
FROM entries e LEFT JOIN entries p ON p.id = e.parent AND p.visitor = e.visitor
WHERE e.visitor = ? AND e.starred >= ?
"""


class HistoryError(PlaygroundError):
    """The history could not be read or written. No run depends on it."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    kind: Literal["text", "image", "sweep"]
    model: str
    title: str
    answer: str = ""
    details: str = ""
    thumbnail: str | None = None  # a data URI
    words: str  # all that a search looks through
    content: bytes  # JSON: a trace, or a sweep with its traces
    parent: str | None = None
    fork_step: int | None = None
    id: str = field(default_factory=lambda: uuid4().hex)


class HistoryStore:
    """Each call opens the file anew, so it may be shared with other servers, or deleted, at any time."""

    def __init__(self, folder: Path, room: int) -> None:
        self._path, self._room = folder / FILE_NAME, room

    def add(self, visitor: str, entry: Entry) -> None:
        """Makes room by dropping the oldest entries that have no star."""
        row: dict[str, Any] = asdict(entry) | {
            "content": zlib.compress(entry.content, 3),
            "words": entry.words.casefold(),
        }
        row["size"] = _OVERHEAD + len(row["content"]) + len(row["words"]) + len(entry.thumbnail or "")
        row |= {"visitor": visitor, "created": time()}
        with self._transaction() as database:
            if visitor != OWNER:
                _make_room(database, row["size"], self._room // _SHARES, visitor)
            _make_room(database, row["size"], self._room, None)
            names = ", ".join(row)
            database.execute(f"INSERT INTO entries ({names}) VALUES (:{', :'.join(row)})", row)

    def search(self, visitor: str, words: str, starred_only: bool, count: int) -> list[dict[str, Any]]:
        """The newest entries that hold all of the words, without their content."""
        wanted = words.casefold().split()[:16]
        query = _LISTED + " AND instr(e.words, ?)" * len(wanted) + " ORDER BY e.created DESC LIMIT ?"
        with self._transaction() as database:
            return [dict(row) for row in database.execute(query, (visitor, starred_only, *wanted, count))]

    def read(self, visitor: str, entry_id: str) -> Entry:
        with self._transaction() as database:
            found = database.execute(
                "SELECT * FROM entries WHERE id = ? AND visitor = ?", (entry_id, visitor)
            )
            if (row := found.fetchone()) is None:
                raise HistoryError("That run is no longer in the history.")
        try:
            content = zlib.decompress(row["content"])
        except zlib.error:
            raise HistoryError("That run is damaged. Delete it from the history.") from None
        return replace(Entry(**{part.name: row[part.name] for part in fields(Entry)}), content=content)

    def star(self, visitor: str, entry_id: str, starred: bool) -> None:
        with self._transaction() as database:
            change = "UPDATE entries SET starred = ? WHERE id = ? AND visitor = ?"
            database.execute(change, (starred, entry_id, visitor))

    def delete(self, visitor: str, entry_id: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM entries WHERE id = ? AND visitor = ?", (entry_id, visitor))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            with closing(sqlite3.connect(self._path)) as database, database:
                _prepare(database)
                yield database
        except OSError as error:
            raise HistoryError(f"The history's folder cannot be used: {error.strerror}.") from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                raise self._set_aside() from None
            raise HistoryError(f"The history cannot be used: {error}.") from None

    def _set_aside(self) -> HistoryError:
        """SQLite's own tools may still recover something from it."""
        aside = self._path.with_stem(f"history-damaged-{strftime('%Y%m%d-%H%M%S')}")
        try:
            self._path.rename(aside)
        except OSError as error:
            return HistoryError(f"The history is damaged, and cannot be moved aside: {error.strerror}.")
        log.warning("The history was damaged. It is now %s, and a new one has been started.", aside)
        return DamagedHistoryError(
            f"The history was damaged. It is kept as {aside.name}, and a new one begins."
        )


class DamagedHistoryError(HistoryError):
    """The damaged file is out of the way, so the same call will now work."""


def _prepare(database: sqlite3.Connection) -> None:
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA secure_delete = ON")
    [version] = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise HistoryError(f"The history is from a newer version (format {version}, not {VERSION}). Upgrade.")
    if version == 0:
        database.executescript(_SCHEMA)


def _make_room(database: sqlite3.Connection, needed: int, room: int, visitor: str | None) -> None:
    """Among one visitor's entries, or among all."""
    whose = "(:visitor IS NULL OR visitor = :visitor)"
    query = f"SELECT id, size, starred FROM entries WHERE {whose} ORDER BY created"
    rows = database.execute(query, {"visitor": visitor}).fetchall()
    if needed > room:
        raise HistoryError(f"It is larger than the history's {room / 1e6:g} MB. Save it as a file.")
    if needed + sum(row["size"] for row in rows if row["starred"]) > room:
        raise HistoryError(f"The history's {room / 1e6:g} MB are full of starred runs. Unstar some.")
    excess = needed + sum(row["size"] for row in rows) - room
    for row in rows:
        if excess > 0 and not row["starred"]:
            database.execute("DELETE FROM entries WHERE id = ?", (row["id"],))
            excess -= row["size"]
