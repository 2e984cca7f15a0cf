"""Hands out stretches of the preallocated cache. A slot holds one position's keys and values."""

from dataclasses import dataclass
from weakref import WeakSet

_FIRST_SLOT = 1  # slot 0 is written by the tokens that only fill a bucket


@dataclass(frozen=True, eq=False)
class Lease:
    """Its slots are free again as soon as nothing refers to it."""

    slots: range


class Slots:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._leases: WeakSet[Lease] = WeakSet()

    def take(self, count: int) -> Lease | None:
        """The first stretch that is long enough, if there is one."""
        start = _FIRST_SLOT
        for taken in sorted((lease.slots for lease in self._leases), key=lambda slots: slots.start):
            if start + count <= taken.start:
                break
            start = taken.stop
        if start + count > self.capacity:
            return None
        lease = Lease(range(start, start + count))
        self._leases.add(lease)
        return lease
