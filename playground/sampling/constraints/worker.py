"""The program that turns a regex into an automaton over bytes. It imports none of ours, to start quickly.

It reads the regex from standard input, and writes a row of 256 next states for each state. State 0 is dead,
and 1 is the start. A state accepts where its column 0 is not 0. It exits with 2 if the automaton is too
large, and with 3 if a part of the regex matches nothing.

In the regex of a schema, <a&b&!c> is a JSON string that matches a and b, but not c.
"""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from time import process_time, sleep

import numpy as np
from numpy.typing import NDArray
from outlines_core import Index, Vocabulary

Table = NDArray[np.int32]
States = tuple[int, ...]

_CPU_SECONDS, _MOST_BYTES, _MOST_STATES = 8, 2**30, 30_000
_MERGING_WORK = 30_000_000  # table entries to read; past that, the automaton stays as large as it is
_ITEM_END, _CLOSERS = 1, list(b"]}")
_INTERSECTION = re.compile("<([^>]*)>")
_PLACEHOLDERS = range(2, 32)  # bytes that JSON never holds


def _table(regex: str) -> Table:
    # The regex is put between two zero bytes. Without the last, outlines-core drops a match that extends a
    # shorter one. Without the first, it also tracks matches that start later, which are exponentially many.
    index = Index(f"\\x00(?:{regex})\\x00", Vocabulary(256, {bytes([byte]): [byte] for byte in range(256)}))
    moves, final = index.get_transitions(), index.get_final_states()
    start = moves.pop(index.get_initial_state())[0]
    numbers = {state: n for n, state in enumerate(dict.fromkeys([start, *moves]), 1)}
    table = np.zeros((len(numbers) + 1, 257), np.int32)
    for state, row in moves.items():
        table[numbers[state], list(row)] = [numbers.get(target, 0) for target in row.values()]
        table[numbers[state], 0] = row.get(0) in final
    return table[:, :256]


def _table_with_intersections(regex: str) -> Table:
    """outlines-core has no intersections, so a placeholder stands for each, and is replaced afterwards."""
    intersections = dict.fromkeys(_INTERSECTION.findall(regex))
    if len(intersections) > len(_PLACEHOLDERS):
        raise ValueError("too many intersections")
    placeholders = dict(zip(intersections, _PLACEHOLDERS, strict=False))
    table = _table(_INTERSECTION.sub(lambda match: f"\\x{placeholders[match[1]]:02x}", regex))
    if not placeholders:
        return table
    copies, entries = [table], {}
    for parts, byte in placeholders.items():
        string = _intersection(parts.split("&"))
        for after in set(table[:, byte].tolist()) - {0}:
            offset = sum(map(len, copies))
            entries[byte, after] = offset + 1
            renumbered = np.where(string[:, 0], after, offset + np.arange(len(string)))
            copies.append(np.where(string > 0, renumbered[string], 0))
    rows: list[list[int]] = np.concatenate(copies).tolist()
    also_in = {
        state: [entries[byte, row[byte]] for byte in placeholders.values() if row[byte]]
        for state, row in enumerate(rows[: len(table)])
    }
    for row in rows[: len(table)]:
        row[_PLACEHOLDERS.start : _PLACEHOLDERS.stop] = [0] * len(_PLACEHOLDERS)

    def with_entries(states: States) -> States:
        return tuple(sorted({s for state in states if state for s in (state, *also_in.get(state, ()))}))

    return _in_step(with_entries((1,)), lambda states: [rows[s] for s in states], with_entries, any)


def _intersection(parts: Sequence[str]) -> Table:
    tables = [_table(part.removeprefix("!")).tolist() for part in parts]
    required = sum(not part.startswith("!") for part in parts)  # they come first
    table = _in_step(
        (1,) * len(parts),
        lambda states: [own[state] for own, state in zip(tables, states, strict=True)],
        lambda states: states if all(states[:required]) else (),
        lambda accepting: all(accepting[:required]) and not any(accepting[required:]),
    )
    return _merged(_without_dead_ends(table))


def _in_step(
    start: States,
    rows_of: Callable[[States], list[list[int]]],
    combined: Callable[[States], States],
    accepts: Callable[[States], bool],
) -> Table:
    """Follows several states at once. `combined` turns their targets into one state, and () is dead."""
    numbers, found, table = {(): 0, start: 1}, [start], [[0] * 256]
    for states in found:
        accepting, *columns = zip(*rows_of(states), strict=True)
        targets = {column: combined(column) for column in dict.fromkeys(columns)}
        for target in targets.values():
            if target not in numbers:
                numbers[target] = len(numbers)
                found.append(target)
        table.append([accepts(accepting), *(numbers[targets[column]] for column in columns)])
    return np.array(table, np.int32)


def _with_commas(table: Table) -> Table:
    """Where an item ends, either a bracket closes, or a comma and a space lead to the next item."""
    ending = np.flatnonzero(table[:, _ITEM_END])
    after, which = np.unique(table[ending, _ITEM_END], return_inverse=True)
    next_items, spaces = table[after], np.zeros_like(table[after])
    table[ending[:, None], _CLOSERS] = next_items[which][:, _CLOSERS]
    table[ending, ord(",")], table[:, _ITEM_END] = len(table) + which, 0
    spaces[:, ord(" ")] = len(table) + len(after) + np.arange(len(after))
    next_items[:, _CLOSERS] = 0
    return np.concatenate([table, spaces, next_items])


def _without_dead_ends(table: Table) -> Table:
    sources: list[list[int]] = [[] for _ in table]
    for state, row in enumerate(table[:, 1:].tolist()):
        for target in set(row):
            sources[target].append(state)
    alive = table[:, 0] > 0
    waiting = np.flatnonzero(alive).tolist()
    while waiting:
        for source in sources[waiting.pop()]:
            if not alive[source]:
                alive[source] = True
                waiting.append(source)
    return np.where(alive[table], table, 0)


def _merged(table: Table) -> Table:
    """Moore's algorithm: split the states until those of a group move alike."""
    columns = np.array(list({column.tobytes(): column for column in table.T[1:]}.values())).T
    groups = np.where(table[:, 0], 2, np.arange(len(table)) > 0).astype(np.int32)
    for _ in range(_MERGING_WORK // (columns.size * 8)):
        rows = np.ascontiguousarray(np.column_stack([groups, groups[columns]]))
        keys = rows.view(f"V{rows.shape[1] * 4}").ravel().tolist()
        numbers = {key: n for n, key in enumerate(dict.fromkeys(keys))}  # so 0 and 1 keep their numbers
        before, groups = groups, np.array([numbers[key] for key in keys], np.int32)
        if (groups == before).all():
            return groups[table[np.unique(groups, return_index=True)[1]]]
    return table


def _watch_processor_time() -> None:
    while process_time() < _CPU_SECONDS:
        sleep(0.1)
    os._exit(2)


def _limit_resources() -> None:
    if sys.platform == "win32":
        Thread(target=_watch_processor_time, daemon=True).start()
    else:
        import resource

        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: _CPU_SECONDS,
            resource.RLIMIT_DATA: _MOST_BYTES,
        }
        for kind, limit in limits.items():
            with suppress(ValueError, OSError):  # a lower limit is in force, or the system has no such limit
                resource.setrlimit(kind, (limit, limit))


def main() -> None:
    _limit_resources()
    try:
        table = _table_with_intersections(sys.stdin.read())
    except (ValueError, KeyError) as error:
        sys.exit(3 if "no transitions" in str(error) else 2)
    if len(table) > _MOST_STATES:
        sys.exit(2)
    table = _with_commas(table) if sys.argv[1] == "json_schema" else table
    sys.stdout.buffer.write(_merged(_without_dead_ends(table)).tobytes())


if __name__ == "__main__":
    main()
