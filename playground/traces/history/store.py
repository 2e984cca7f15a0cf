"""The history's SQLite file: its format, whose entries a visitor may see, and what happens when it fails."""

import json
import logging
import sqlite3
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from time import strftime, time
from typing import Any, Literal, TypeVar
from uuid import uuid4

from playground.atomic import replacing
from playground.errors import HistoryError
from playground.traces.history.room import Held, is_within, runs_to_drop
from playground.traces.history.salvage import PAGE_SIZE, readable_rows

log = logging.getLogger(__name__)

Row = dict[str, Any]
Result = TypeVar("Result")

VERSION = 1
FILE_NAME = "history.sqlite3"

_OVERHEAD = 512  # bytes of a row's other columns and of its indexes, roughly
_LOCK_SECONDS = 2.0
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_WAITING = "history-waiting-{}.json"
# The content comes last, so that a listing does not read through it.
_SCHEMA = f"""
PRAGMA page_size = {PAGE_SIZE};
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
_COLUMNS = 15
_LISTED = """
SELECT e.id, e.created, e.kind, e.starred, e.parent, e.fork_step, e.model, e.title, e.answer, e.details,
       e.thumbnail, p.answer AS parent_answer
FROM entries e LEFT JOIN entries p ON p.id = e.parent AND p.visitor = e.visitor
WHERE e.visitor = ? AND e.starred >= ?
"""


class _LockedError(HistoryError):
    pass


class _DamagedError(HistoryError):
    pass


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
        self.notices: list[str] = []  # what its user should be told, who then takes it out

    def add(self, visitor: str, entry: Entry) -> None:
        row: Row = asdict(entry) | {
            "content": zlib.compress(entry.content, 3),
            "words": entry.words.casefold(),
        }
        row["size"] = _OVERHEAD + len(row["content"]) + len(row["words"]) + len(entry.thumbnail or "")
        self.put(row | {"visitor": visitor, "created": time(), "starred": False})

    def put(self, row: Row) -> None:
        """While another program holds the lock, the row waits in a file of its own for any later call."""
        try:
            self._carry_out(lambda database: self._insert(database, row), writes=True)
        except _LockedError:
            if row["size"] + sum(path.stat().st_size for path in self._waiting()) > self._room:
                raise
            with replacing(self._path.with_name(_WAITING.format(row["id"]))) as draft:
                draft.chmod(0o600)
                draft.write_text(json.dumps(row | {"content": b64encode(row["content"]).decode()}))

    def search(self, visitor: str, words: str, starred_only: bool, count: int) -> list[Row]:
        """The newest entries that hold all of the words, without their content."""
        wanted = words.casefold().split()[:16]
        query = _LISTED + " AND instr(e.words, ?)" * len(wanted) + " ORDER BY e.created DESC LIMIT ?"
        return self._rows(query, visitor, starred_only, *wanted, count)

    def read(self, visitor: str, entry_id: str) -> Entry:
        if not (found := self._rows("SELECT * FROM entries WHERE id = ? AND visitor = ?", entry_id, visitor)):
            raise HistoryError("That run is no longer in the history.")
        try:
            content = zlib.decompress(found[0]["content"])
        except zlib.error:
            raise HistoryError("That run is damaged. Delete it from the history.") from None
        return replace(Entry(**{part.name: found[0][part.name] for part in fields(Entry)}), content=content)

    def star(self, visitor: str, entry_id: str, starred: bool) -> None:
        self._rows("UPDATE entries SET starred = ? WHERE id = ? AND visitor = ?", starred, entry_id, visitor)

    def delete(self, visitor: str, entry_id: str) -> Row | None:
        """`put` takes the result back."""
        found = self._rows("SELECT * FROM entries WHERE id = ? AND visitor = ?", entry_id, visitor)
        self._rows("DELETE FROM entries WHERE id = ? AND visitor = ?", entry_id, visitor)
        return next(iter(found), None)

    def _rows(self, query: str, *values: object) -> list[Row]:
        return self._carry_out(lambda database: [dict(row) for row in database.execute(query, values)])

    def _carry_out(self, work: Callable[[sqlite3.Connection], Result], writes: bool = False) -> Result:
        def attempt() -> Result:
            self._take_in_waiting()
            with self._transaction(writes) as database:
                return work(database)

        try:
            return attempt()
        except _DamagedError:
            self._recover()
            return attempt()

    def _insert(self, database: sqlite3.Connection, row: Row) -> None:
        new = Held(*(row[name] for name in Held._fields))
        for run in runs_to_drop(self._counted(database), new, self._room):
            database.execute("DELETE FROM entries WHERE id = ?", (run.id,))
        database.execute(
            f"INSERT OR REPLACE INTO entries ({', '.join(row)}) VALUES (:{', :'.join(row)})", row
        )

    def _counted(self, database: sqlite3.Connection) -> list[Held]:
        """Runs that were kept while there was more room stay, and do not count against the smaller one."""
        query = f"SELECT {', '.join(Held._fields)} FROM entries ORDER BY created"
        held = [Held(*row) for row in database.execute(query)]
        database.execute("CREATE TABLE IF NOT EXISTS smaller_rooms (room INTEGER PRIMARY KEY, since REAL)")
        known = database.execute("SELECT since FROM smaller_rooms WHERE room = ?", (self._room,)).fetchone()
        for since in (0, known["since"] if known else 0):
            if is_within(counted := [run for run in held if run.created > since], self._room):
                return counted
        database.execute("REPLACE INTO smaller_rooms VALUES (?, ?)", (self._room, held[-1].created))
        log.warning(
            "The history holds more than --history-size allows. Those runs stay until they are deleted, "
            "and the size counts for new ones."
        )
        return []

    def _waiting(self) -> list[Path]:
        return list(self._path.parent.glob(_WAITING.format("*")))

    def _take_in_waiting(self) -> None:
        for path in self._waiting():
            with self._transaction(writes=True) as database:
                try:
                    row = json.loads(path.read_bytes())
                    self._insert(database, row | {"content": b64decode(row["content"])})
                except FileNotFoundError:  # another server has taken it in
                    continue
                except (HistoryError, ValueError) as error:
                    self._tell(f"A run that was waiting for the history could not be kept. {error}")
            path.unlink(missing_ok=True)

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._path.exists():  # closing a second descriptor would drop this process's locks
                self._path.touch(mode=0o600)
            with closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS)) as database, database:
                _prepare(database)
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield database
        except OSError as error:
            raise HistoryError(f"The history's folder cannot be used: {error.strerror}.") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGED:
                raise _DamagedError("The history is damaged.") from None
            if code == sqlite3.SQLITE_BUSY:
                raise _LockedError("Another program has locked the history. Try again shortly.") from None
            raise HistoryError(f"The history cannot be used: {error}.") from None

    def _recover(self) -> None:
        """The rows that are whole go into a new file."""
        aside = self._path.with_stem(f"history-damaged-{strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:4]}")
        try:
            self._path.rename(aside)
        except OSError as error:
            raise HistoryError(
                f"The history is damaged, and cannot be moved aside: {error.strerror}."
            ) from None
        with self._transaction(writes=True) as database:
            for values in readable_rows(aside):
                if _is_an_entry(values):
                    database.execute(
                        f"INSERT OR IGNORE INTO entries VALUES ({','.join('?' * _COLUMNS)})", values
                    )
            recovered = database.total_changes
        self._tell(
            f"The history was damaged. Runs recovered: {recovered}. The old file is kept as {aside.name}."
        )

    def _tell(self, notice: str) -> None:
        log.warning("%s", notice)
        self.notices.append(notice)


def _is_an_entry(values: list[Any]) -> bool:
    """Decompressing checks the content's checksum."""
    with suppress(zlib.error, TypeError):
        return len(values) == _COLUMNS and zlib.decompress(values[-1]) is not None
    return False


def _prepare(database: sqlite3.Connection) -> None:
    database.row_factory = sqlite3.Row
    database.text_factory = lambda stored: stored.decode(errors="replace")  # one bad byte must not hide all
    database.execute("PRAGMA secure_delete = ON")
    [version] = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise HistoryError(f"The history is from a newer version (format {version}, not {VERSION}). Upgrade.")
    if version == 0:
        database.executescript(_SCHEMA)
