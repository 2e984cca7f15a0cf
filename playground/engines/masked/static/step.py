"""What every static step does around its trunk: it replays graphs, for the sequences that have slots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from threading import RLock
from typing import Any, cast

from torch import Tensor

from playground.devices.triton_support import triton_works
from playground.engines.masked.resuming import Resumable
from playground.engines.masked.static.slots import Lease, Slots
from playground.engines.masked.static.trunk import Compiler
from playground.engines.text.prefixes import Layer, Snapshot
from playground.sampling.denoiser import Query

Placed = Sequence[tuple[Query, Lease]]
# Given some work, it returns a function that repeats the same operations on the same memory.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]

# A pass is padded to one of these sizes. A longer one keeps the card busy without a graph.
TOKEN_BUCKETS = (16, 32, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048)
# Without Triton, attention reads every slot up to the last in use, so that number is a shape too.
SLOT_BUCKETS = (256, 1024, 4096)
LEASE = "lease"


class Replays:
    """A trunk's graphs, one for each bucket. Each is recorded when it is first needed."""

    def __init__(self, trunk: Any, capacity: int, record: Recorder, is_compiled: bool) -> None:
        self._trunk, self._capacity, self._record = trunk, capacity, record
        self._slot_buckets = () if is_compiled or triton_works(trunk.hidden.device) else SLOT_BUCKETS
        self._recorded: dict[tuple[int, int], Callable[[], None]] = {}

    def padded(self, tokens: int) -> int:
        return self._bucket(tokens, TOKEN_BUCKETS) or tokens

    def run(self, tokens: int, last_slot: int) -> None:
        """The trunk's inputs must be in place, padded."""
        in_sight = self._bucket(last_slot, self._slot_buckets) or self._capacity
        if bucket := self._bucket(tokens, TOKEN_BUCKETS):
            self._replay_for(bucket, in_sight)()
        else:
            self._trunk.run(tokens, in_sight)

    def record_all(self) -> None:
        sizes = [size for size in TOKEN_BUCKETS if size <= self._capacity]
        # The compiler tunes for the first size that it meets. Then the largest, whose memory the rest reuse.
        for tokens in [*sizes[1:2], *reversed(sizes)]:
            self._trunk.inputs(tokens).zero_()
            self._replay_for(tokens, self._bucket(tokens, self._slot_buckets) or self._capacity)

    def _bucket(self, size: int, buckets: Sequence[int]) -> int | None:
        return next((bucket for bucket in buckets if size <= bucket <= self._capacity), None)

    def _replay_for(self, tokens: int, in_sight: int) -> Callable[[], None]:
        if (tokens, in_sight) not in self._recorded:
            self._recorded[tokens, in_sight] = self._record(partial(self._trunk.run, tokens, in_sight))
        return self._recorded[tokens, in_sight]


class StaticStep(ABC):
    """It stands before an eager denoiser among a class's bases. That one takes what finds no slots."""

    _trunk_class: type[Any]
    _one_pass_at_a_time: RLock
    _open_model: Callable[..., Any]
    _resumed_at: Callable[..., Query]

    def __init__(self, model: Any, slots: int, record: Recorder, compiler: Compiler | None = None) -> None:
        cast(Any, super()).__init__(model)
        self._trunk, self._slots = self._trunk_class(model, slots, compiler), Slots(slots)
        self._replays = Replays(self._trunk, slots, record, is_compiled=bool(compiler))
        self.cache_bytes: int = self._trunk.bytes_held

    def record_buckets(self) -> None:
        """Before the first request, so that none waits for it."""
        self._replays.record_all()

    def snapshot(self, query: Query) -> Snapshot:
        if lease := (query.cache or {}).get(LEASE):
            return Snapshot(lease.read(self._trunk.pools, query.last_block))
        return cast(Resumable, super()).snapshot(query)

    def restore(self, query: Query, layers: Iterable[Layer], length: int) -> Query:
        with self._one_pass_at_a_time:
            self._open_model()
            if not (lease := self._lease_for(query)):
                return cast(Resumable, super()).restore(query, layers, length)
            lease.write(self._trunk.pools, layers, length)
        return self._resumed_at(query, length)

    def close(self) -> None:
        with self._one_pass_at_a_time:
            vars(self).pop("_trunk", None)
            vars(self).pop("_replays", None)
        cast(Resumable, super()).close()

    @abstractmethod
    def _lease_for(self, query: Query) -> Lease | None: ...


def static_or_eager(
    queries: Sequence[Query],
    leases: Sequence[Lease | None],
    static: Callable[[Placed], Iterable[Tensor]],
    eager: Callable[[Sequence[Query]], Iterable[Tensor]],
) -> list[Tensor]:
    """One pass for the queries that have a lease and one for the others, with the answers in order."""
    placed = [(query, lease) for query, lease in zip(queries, leases, strict=True) if lease]
    others = [query for query, lease in zip(queries, leases, strict=True) if not lease]
    from_static, from_eager = iter(static(placed) if placed else ()), iter(eager(others) if others else ())
    return [next(from_static if lease else from_eager) for lease in leases]
