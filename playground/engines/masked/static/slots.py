"""Hands out stretches of the preallocated cache. A slot holds one position's keys and values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from playground.engines.text.prefixes import Layer

Pool = tuple[Tensor, Tensor]  # one layer's keys and values, (slots, heads, head size)

_FIRST_SLOT = 1  # slot 0 is written by the tokens that only fill a bucket


@dataclass(frozen=True, eq=False)
class Lease:
    """Its slots are free again as soon as nothing refers to it."""

    slots: range

    def read(self, pools: Sequence[Pool], length: int) -> list[Layer]:
        """Views of its first slots."""
        own = slice(self.slots.start, self.slots.start + length)
        return [
            (keys[own].transpose(0, 1)[None], values[own].transpose(0, 1)[None]) for keys, values in pools
        ]

    def write(self, pools: Sequence[Pool], layers: Iterable[Layer], length: int) -> None:
        for own, given in zip(self.read(pools, length), layers, strict=True):
            own[0].copy_(given[0])
            own[1].copy_(given[1])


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


def empty_pool(slots: int, shape: tuple[int, int], **where: Any) -> Pool:
    return torch.zeros(slots, *shape, **where), torch.zeros(slots, *shape, **where)
