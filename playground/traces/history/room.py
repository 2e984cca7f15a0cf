"""Which runs leave the history to make room for a new one.

The owner's runs leave only for the owner's. A cookie costs nothing, so visitors are ranked by when they came:
the earlier ones cannot be pushed out, and the latest share a part of the room that nobody can block.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from playground.errors import HistoryError

OWNER = "owner"  # every other name is a visitor's

_VISITORS_PART, _ONE_VISITORS_PART = 0.5, 0.1  # of the whole room
_NEWCOMERS_PART = 0.2  # of the visitors' room
_ABSENCE = 30 * 86_400  # seconds without a run, after which a visitor's runs may go


class Held(NamedTuple):
    id: str
    visitor: str
    size: int
    starred: bool
    created: float


def is_within(held: Sequence[Held], room: int) -> bool:
    sizes: Counter[str] = Counter()
    for run in held:
        sizes[run.visitor] += run.size
    owners = sizes.pop(OWNER, 0)
    return (
        owners + sizes.total() <= room
        and sizes.total() <= room * _VISITORS_PART
        and max(sizes.values(), default=0) <= room * _ONE_VISITORS_PART
    )


def runs_to_drop(held: Sequence[Held], new: Held, room: int) -> list[Held]:
    """`held` is in order of age, the oldest first."""
    owners = [run for run in held if run.visitor == OWNER]
    visitors = [run for run in held if run.visitor != OWNER]
    last_seen = {run.visitor: run.created for run in [*visitors, new]}
    absent = [run for run in visitors if new.created - last_seen[run.visitor] > _ABSENCE]
    if new.visitor == OWNER:
        dropped = _first_of(absent, _size(held) + new.size - room)
        return dropped + _drop_own(owners, new, room - _size(visitors) + _size(dropped))

    shared = min(room * _VISITORS_PART, room - _size(owners))
    if new.size > shared and shared < room * _ONE_VISITORS_PART:
        raise HistoryError("The history is full. Save the run as a file.")
    own = [run for run in visitors if run.visitor == new.visitor]
    dropped = _drop_own(own, new, room * _ONE_VISITORS_PART)
    unstarred = [run for run in own if not run.starred]
    others = [run for run in _of_newcomers(visitors, shared) if run.visitor != new.visitor]
    excess = _size(visitors) + new.size - shared
    dropped += _first_of(
        (run for run in dict.fromkeys([*absent, *others, *unstarred]) if run not in dropped),
        excess - _size(dropped),
    )
    if _size(dropped) < excess:
        raise HistoryError("The history is full. Save the run as a file.")
    return dropped


def _drop_own(own: Sequence[Held], new: Held, room: float) -> list[Held]:
    if new.size > room:
        raise HistoryError(f"It is larger than the history's {room / 1e6:.3g} MB. Save it as a file.")
    if new.size + _size(run for run in own if run.starred) > room:
        raise HistoryError(f"The history's {room / 1e6:.3g} MB are full of starred runs. Unstar some.")
    return _first_of((run for run in own if not run.starred), _size(own) + new.size - room)


def _of_newcomers(visitors: Sequence[Held], shared: float) -> list[Held]:
    """The runs that lie beyond the earlier visitors' part of the room."""
    arrival = {run.visitor: run.created for run in reversed(visitors)}
    ranked = sorted(visitors, key=lambda run: arrival[run.visitor])
    ends = accumulate(run.size for run in ranked)
    beyond = (run for run, end in zip(ranked, ends, strict=True) if end > shared * (1 - _NEWCOMERS_PART))
    return sorted(beyond, key=lambda run: run.created)


def _first_of(runs: Iterable[Held], size: float) -> list[Held]:
    """As few as add up to that size."""
    taken = []
    for run in runs:
        if size <= 0:
            break
        taken.append(run)
        size -= run.size
    return taken


def _size(runs: Iterable[Held]) -> int:
    return sum(run.size for run in runs)
