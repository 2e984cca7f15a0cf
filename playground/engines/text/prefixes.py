"""The keys and values of earlier prompts, so that a later one need not read its start again."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

SHORTEST = 16  # tokens
_MOST_PREFIXES = 256

Layer = tuple[Tensor, Tensor]  # keys and values, (1, heads, positions, head size)
Marks = NDArray[np.int64]  # one for each position: its token, or a digest of its picture


class Snapshot(NamedTuple):
    """A local layer may hold only its last positions. Then no start shorter than `earliest` can be served."""

    layers: Iterable[Layer]
    earliest: int = 0


@dataclass(frozen=True, eq=False)
class _Prefix:
    key: Hashable
    marks: Marks
    layers: list[Layer]
    earliest: int

    @property
    def size(self) -> int:
        return self.marks.nbytes + sum(keys.nbytes + values.nbytes for keys, values in self.layers)

    def serves(self, other: "_Prefix") -> bool:
        """Whether it makes the other needless."""
        is_longer = shared_length(self.marks, other.marks) == len(other.marks)
        return self.key == other.key and is_longer and self.earliest <= other.earliest


class Match(NamedTuple):
    prefix: _Prefix
    length: int

    def layers(self) -> Iterator[Layer]:
        """Each has `length` positions. What a local layer no longer holds is zero, and out of its sight."""
        whole = len(self.prefix.marks)
        for keys, values in self.prefix.layers:
            margins = (0, 0, whole - keys.shape[2], self.length - whole)
            yield pad(keys, margins), pad(values, margins)


class Prefixes:
    """Those of one engine. Prompts share only under the same key, which must tell callers apart."""

    def __init__(self) -> None:
        self._room = 0
        self._kept: list[_Prefix] = []  # the least recently used first
        self._lock = Lock()

    @property
    def bytes_held(self) -> int:
        return sum(prefix.size for prefix in self._kept)

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def limit(self, room: int) -> None:
        with self._lock:
            self._room = room
            self._evict()

    def drop(self) -> bool:
        """Whether that freed anything."""
        with self._lock:
            kept, self._kept = self._kept, []
        return bool(kept)

    def find(self, key: Hashable, marks: Marks, most: int, block_length: int = 1) -> Match | None:
        """The longest start that is held, up to `most`. Only whole blocks of `marks` count."""
        with self._lock:
            matches = [
                Match(prefix, min(shared_length(prefix.marks, marks, block_length), most))
                for prefix in self._kept
                if prefix.key == key
            ]
            usable = (match for match in matches if match.length >= max(match.prefix.earliest, SHORTEST))
            if best := max(usable, key=lambda match: match.length, default=None):
                self._kept.remove(best.prefix)
                self._kept.append(best.prefix)
            return best

    def keep(self, key: Hashable, marks: Marks, snapshot: Snapshot, source: Match | None) -> None:
        """The snapshot is copied. `source` is what its run began from, whose gaps it has too."""
        earliest = max(snapshot.earliest, source.prefix.earliest if source else 0)
        new = _Prefix(key, marks, list(snapshot.layers), earliest)
        with self._lock:
            if len(marks) < SHORTEST or new.size > self._room or any(old.serves(new) for old in self._kept):
                return
            self._kept = [old for old in self._kept if not new.serves(old)]
            self._evict(making_room_for=new)
            copies = [(keys.clone(), values.clone()) for keys, values in new.layers]
            self._kept.append(_Prefix(key, marks, copies, earliest))

    def _evict(self, making_room_for: _Prefix | None = None) -> None:
        held = self.bytes_held + (making_room_for.size if making_room_for else 0)
        while self._kept and (held > self._room or len(self._kept) >= _MOST_PREFIXES):
            held -= self._kept.pop(0).size


def shared_length(one: Marks, other: Marks, block_length: int = 1) -> int:
    """In whole blocks, counted back from the end of `other`."""
    length = min(len(one), len(other))
    differences = np.flatnonzero(one[:length] != other[:length])
    shared = int(differences[0]) if len(differences) else length
    return max(shared - (shared - len(other)) % block_length, 0)
