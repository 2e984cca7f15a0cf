"""The history's file, and the thread that writes it."""

import os
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.errors import HistoryError
from playground.lab.sweep.kept import KeptSweep
from playground.traces.history import store as store_module
from playground.traces.history.keeper import Keeper, Shown
from playground.traces.history.room import OWNER
from playground.traces.history.salvage import PAGE_SIZE, readable_rows
from playground.traces.history.store import FILE_NAME, Entry, HistoryStore
from tests.support.oracle import ORACLE, tiny


def entry(title, size=10):
    return Entry(kind="text", model="m", title=title, words=title, content=os.urandom(size))


def titles(store, visitor=OWNER, words="", starred=False):
    return [row["title"] for row in store.search(visitor, words, starred, 100)]


@pytest.fixture(scope="module")
def trace():
    return tiny("llada").generate("Straße 100% _x", length=4, early_stop=False)


def test_a_run_and_its_parent_open_whole_after_a_restart(tmp_path, trace):
    fork = tiny("llada").fork(trace, 2, pin={0: "a"})
    keeper = Keeper(HistoryStore(tmp_path / "new" / "folder", 10**6))
    assert keeper.keep(OWNER, Shown(fork, (trace, 2))).result() == ""

    store = HistoryStore(tmp_path / "new" / "folder", 10**6)
    listed, parent = store.search(OWNER, "", False, 10)
    assert (listed["parent"], listed["fork_step"], listed["parent_answer"]) == (parent["id"], 2, trace.text)
    again = Keeper(store).reopen(OWNER, listed["id"]).result()
    assert [frame.delta for frame in again.trace.frames] == [frame.delta for frame in fork.frames]
    assert (again.parent[0].text, again.parent[1]) == (trace.text, 2)
    assert (tmp_path / "new" / "folder" / FILE_NAME).stat().st_mode & 0o077 == 0

    store.delete(OWNER, parent["id"])
    assert Keeper(store).reopen(OWNER, listed["id"]).result().parent is None


@pytest.mark.parametrize(("words", "found"), [("STRASSE", 1), ("100% llada", 1), ("%x", 0), ("' OR 1", 0)])
def test_a_search_takes_its_words_as_text_in_any_case(tmp_path, trace, words, found):
    store = HistoryStore(tmp_path, 10**6)
    Keeper(store).keep(OWNER, Shown(trace)).result()
    assert len(titles(store, words=words)) == found


def test_the_oldest_go_first_and_stars_stay(tmp_path):
    store, first = HistoryStore(tmp_path, 350_000), entry("first", 100_000)
    store.add(OWNER, first)
    store.star(OWNER, first.id, True)
    for number in range(6):
        store.add(OWNER, entry(str(number), 100_000))
    assert (titles(store), titles(store, starred=True)) == (["5", "4", "first"], ["first"])
    assert (tmp_path / FILE_NAME).stat().st_size < 350_000

    with pytest.raises(HistoryError, match="full of starred runs"):
        store.add(OWNER, entry("large", 300_000))
    with pytest.raises(HistoryError, match="larger than the history"):
        store.add(OWNER, entry("larger", 400_000))
    assert titles(store) == ["5", "4", "first"]


def test_a_visitor_reaches_and_displaces_only_their_own(tmp_path, trace):
    store, secret = HistoryStore(tmp_path, 100_000), entry("secret")
    store.add("ann", secret)
    for number in range(40):
        store.add("bob", entry(str(number), 4000))
    store.star("bob", secret.id, True)
    store.delete("bob", secret.id)
    assert (titles(store, "ann"), titles(store, "ann", starred=True)) == (["secret"], [])
    assert (titles(store, "bob"), titles(store)) == (["39", "38"], [])
    keeper = Keeper(store)
    for run_id in (secret.id, keeper.remember("ann", Shown(trace))):
        with pytest.raises(HistoryError, match="no longer in the history"):
            keeper.reopen("bob", run_id).result()


def test_fresh_cookies_neither_push_out_earlier_runs_nor_block_new_ones(tmp_path):
    store = HistoryStore(tmp_path, 400_000)
    for name in (OWNER, "ann"):
        store.add(name, entry("before", 4000))
    for number in range(100):
        if number == 60:
            store.add("ann", entry("during", 4000))
        store.add(f"fresh {number}", flood := entry("flood", 9000))
        store.star(f"fresh {number}", flood.id, True)
    for name in (OWNER, "ann", "newcomer"):
        store.add(name, entry("after", 4000))
    assert (titles(store), titles(store, "ann")) == (["after", "before"], ["after", "during", "before"])
    assert titles(store, "newcomer") == ["after"]
    assert (tmp_path / FILE_NAME).stat().st_size < 400_000


def test_the_owner_and_a_visitor_never_push_each_other_out_until_a_long_absence(tmp_path, monkeypatch):
    store = HistoryStore(tmp_path, 100_000)
    store.add("ann", entry("hers", 8000))
    for number in range(20):
        store.add(OWNER, entry(str(number), 8500))
    owners = titles(store)
    store.add("bob", entry("his", 8000))
    assert (titles(store), titles(store, "bob")) == (owners, ["his"])

    later = store_module.time() + 31 * 86_400
    monkeypatch.setattr(store_module, "time", lambda: later)
    store.add(OWNER, entry("a month on", 8500))
    assert (titles(store), titles(store, "bob")) == (["a month on", *owners], [])


@pytest.mark.parametrize(("name", "smaller"), [(OWNER, 30_000), ("ann", 300_000)])
def test_a_smaller_size_bounds_new_runs_and_cuts_none_that_were_kept(tmp_path, name, smaller):
    for number in range(10):
        HistoryStore(tmp_path, 10**7).add(name, entry(f"old {number}", 9000))
    for number in range(10):
        HistoryStore(tmp_path, smaller).add(name, entry(f"new {number}", 9000))
    store = HistoryStore(tmp_path, 10**7)
    assert (len(titles(store, name, "old")), titles(store, name, "new")) == (10, ["new 9", "new 8", "new 7"])


@pytest.mark.parametrize("lock", ["EXCLUSIVE", "IMMEDIATE"])
def test_a_run_waits_out_another_programs_lock_and_a_restart(tmp_path, trace, monkeypatch, lock):
    monkeypatch.setattr(store_module, "_LOCK_SECONDS", 0.05)
    HistoryStore(tmp_path, 10**6).add(OWNER, entry("earlier"))
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.execute(f"BEGIN {lock}")
        keeper = Keeper(HistoryStore(tmp_path, 10**6))
        assert keeper.keep(OWNER, Shown(trace)).result() == ""
        assert keeper.keep_entry(OWNER, lambda: entry("last")).result() == ""
        assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())
    assert titles(HistoryStore(tmp_path, 10**6)) == ["last", "Straße 100% _x", "earlier"]
    assert [path.name for path in tmp_path.iterdir()] == [FILE_NAME]


def test_any_one_damaged_page_costs_only_the_runs_that_lay_on_it(tmp_path):
    whole = HistoryStore(tmp_path, 10**7)
    entries = [entry(str(number), (1500, 6000)[number % 2]) for number in range(12)]
    for one in entries:
        whole.add(OWNER, one)
    whole.star(OWNER, entries[0].id, True)
    content = (tmp_path / FILE_NAME).read_bytes()
    for start in range(0, len(content), PAGE_SIZE):
        (folder := tmp_path / str(start)).mkdir()
        (folder / FILE_NAME).write_bytes(content[:start] + b"\xa5" * PAGE_SIZE + content[start + PAGE_SIZE :])
        store, readable = HistoryStore(folder, 10**7), []
        store.add(OWNER, entry("new"))
        for one in entries:
            with suppress(HistoryError):
                assert store.read(OWNER, one.id) == one
                readable.append(one.title)
        assert len(readable) >= 10, start // PAGE_SIZE
        assert set(titles(store)) >= {"new", *readable}
        assert "0" not in readable or titles(store, starred=True) == ["0"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False),
            st.text(st.characters(codec="utf-8")),
            st.integers(0, 3 * PAGE_SIZE).map(bytes),
        )
    )
)
def test_the_pages_give_the_rows_that_sqlite_does(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("pages") / "rows.sqlite3"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE rows (a, b, c)")
        database.executemany("INSERT INTO rows VALUES (?, ?, ?)", rows)
    assert Counter(map(tuple, readable_rows(path))) == Counter(rows)


def test_a_deleted_run_leaves_its_fork_until_the_deletion_is_undone(tmp_path, trace):
    store, fork = HistoryStore(tmp_path, 10**6), Shown(tiny("llada").fork(trace, 2, pin={0: "a"}), (trace, 2))
    keeper = Keeper(store)
    keeper.keep("ann", fork).result()
    child, parent = store.search("ann", "", False, 10)
    store.star("ann", parent["id"], True)
    before = store.search("ann", "", False, 10)

    keeper.delete("ann", parent["id"]).result()
    assert keeper.reopen("ann", child["id"]).result().parent is None
    assert len(titles(store, "ann")) == 1
    with pytest.raises(HistoryError, match="no longer be brought back"):
        keeper.undo_delete("bob", parent["id"]).result()
    keeper.undo_delete("ann", parent["id"]).result()
    assert keeper.reopen("ann", child["id"]).result().parent == (trace, 2)
    assert store.search("ann", "", False, 10) == before


def test_a_damaged_file_is_set_aside_and_the_run_is_kept(tmp_path, trace):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    store = HistoryStore(tmp_path, 10**6)
    assert "was damaged" in Keeper(store).keep(OWNER, Shown(trace)).result()
    assert len(titles(store)) == 1
    assert next(tmp_path.glob("history-damaged-*")).read_bytes().startswith(b"not a database")


def test_a_full_disk_and_a_bad_folder_are_told_and_lose_nothing(tmp_path, trace, monkeypatch):
    store, prepare = HistoryStore(tmp_path, 10**6), store_module._prepare
    store.add(OWNER, entry("earlier"))

    def prepare_on_a_full_disk(database):
        prepare(database)
        database.execute("PRAGMA max_page_count = 1")

    monkeypatch.setattr(store_module, "_prepare", prepare_on_a_full_disk)
    assert "disk is full" in Keeper(store).keep_entry(OWNER, lambda: entry("later", 50_000)).result()
    assert titles(store) == ["earlier"]

    keeper = Keeper(HistoryStore(tmp_path / FILE_NAME / "below", 10**6))
    assert "folder cannot be used" in keeper.keep(OWNER, Shown(trace)).result()
    assert keeper.reopen(OWNER, keeper.remember(OWNER, Shown(trace))).result().trace is trace


def test_a_newer_format_is_left_as_it_is(tmp_path, trace):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 2")
    before = (tmp_path / FILE_NAME).read_bytes()
    assert "newer version" in Keeper(HistoryStore(tmp_path, 10**6)).keep(OWNER, Shown(trace)).result()
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_format_1_opens_whole(tmp_path):
    """The file is never written again."""
    shutil.copy(ORACLE.parent / "history-v1.sqlite3", tmp_path / FILE_NAME)
    store = HistoryStore(tmp_path, 10**6)
    sweep, picture, fork, chat = store.search(OWNER, "", False, 10)
    keeper = Keeper(store)
    assert keeper.reopen(OWNER, fork["id"]).result().parent[0].text == chat["answer"]
    assert keeper.reopen(OWNER, picture["id"]).result().trace.images[0].size == (32, 32)
    kept = KeptSweep(store.read(OWNER, sweep["id"]))
    assert [kept.trace(index).text for index in (0, 1)] == [cell["text"] for cell in kept.state["cells"]]
    assert chat["starred"]
