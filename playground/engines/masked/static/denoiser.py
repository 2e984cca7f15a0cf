"""The denoiser of the static step."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from playground.engines.loading.triton_support import triton_works
from playground.engines.masked.static.slots import Lease, Slots
from playground.engines.masked.static.trunk import INPUT_ROWS, Compiler, Trunk
from playground.engines.masked.torch_denoiser import TorchDenoiser
from playground.sampling.denoiser import Query

# Given some work, it returns a function that repeats the same operations on the same memory.
Recorder = Callable[[Callable[[], None]], Callable[[], None]]

# A pass is padded to one of these sizes. A longer one keeps the card busy without a graph.
TOKEN_BUCKETS = (16, 32, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1280, 1536, 2048)
# Without Triton, attention reads every slot up to the last in use, so that number is a shape too.
SLOT_BUCKETS = (256, 1024, 4096)
_LEASE = "lease"


class StaticDenoiser(TorchDenoiser):
    """A sequence for which the cache has no room is computed eagerly, beside the others."""

    def __init__(
        self, model: PreTrainedModel, slots: int, record: Recorder, compiler: Compiler | None = None
    ) -> None:
        super().__init__(model)
        self._trunk, self._slots, self._record = Trunk(model, slots, compiler), Slots(slots), record
        self._slot_buckets = () if compiler or triton_works(self._device) else SLOT_BUCKETS
        self._replays: dict[tuple[int, int], Callable[[], None]] = {}
        self.cache_bytes = self._trunk.bytes_held

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        with self._one_pass_at_a_time:
            model, leases = self._open_model(), [self._lease_for(query) for query in queries]
            placed = [(query, lease) for query, lease in zip(queries, leases, strict=True) if lease]
            others = [query for query, lease in zip(queries, leases, strict=True) if not lease]
            static = iter(self._pass(model, placed) if placed else ())
            eager = iter(super().predict(others) if others else ())
            return [next(static if lease else eager) for lease in leases]

    def record_buckets(self) -> None:
        """Before the first request, so that none waits for it."""
        sizes = [size for size in TOKEN_BUCKETS if size <= self._slots.capacity]
        # The compiler tunes for the first size that it meets. Then the largest, whose memory the rest reuse.
        for tokens in [*sizes[1:2], *reversed(sizes)]:
            self._trunk.inputs(tokens).zero_()
            self._replay_for(tokens, self._bucket(tokens, self._slot_buckets) or self._slots.capacity)

    def close(self) -> None:
        with self._one_pass_at_a_time:
            self._replays.clear()
            vars(self).pop("_trunk", None)
            vars(self).pop("_record", None)
        super().close()

    def _lease_for(self, query: Query) -> Lease | None:
        cache, length = query.cache, len(query.tokens)
        if cache is None:
            return self._slots.take(length)
        # A sequence can move in whenever all of it is computed afresh.
        whole = len(query.window) == length
        if _LEASE not in cache and whole and (lease := self._slots.take(max(length, query.longest))):
            cache.clear()
            cache[_LEASE] = lease
        return cache.get(_LEASE)

    def _pass(self, model: PreTrainedModel, placed: Sequence[tuple[Query, Lease]]) -> list[Tensor]:
        count = sum(len(query.window) for query, _ in placed)
        bucket = self._bucket(count, TOKEN_BUCKETS)
        last_slot = max(lease.slots.start + len(query.tokens) for query, lease in placed)
        in_sight = self._bucket(last_slot, self._slot_buckets) or self._slots.capacity
        inputs, rows = _lay_out(placed, bucket or count)
        upload = placed[0][0].upload
        sent_inputs, sent_rows = upload.integers(inputs), upload.integers(rows)
        self._trunk.inputs(bucket or count).copy_(sent_inputs(self._device))
        if bucket:
            self._replay_for(bucket, in_sight)()
        else:
            self._trunk.run(count, in_sight)
        # The head is queued while the graph runs, so it gains nothing from being in it, and needs no padding.
        logits = _logits_of(model, self._trunk.hidden[sent_rows(self._device)])
        return list(logits.split([len(query.rows) for query, _ in placed]))

    def _bucket(self, size: int, buckets: Sequence[int]) -> int | None:
        return next((bucket for bucket in buckets if size <= bucket <= self._slots.capacity), None)

    def _replay_for(self, tokens: int, in_sight: int) -> Callable[[], None]:
        if (tokens, in_sight) not in self._replays:
            self._replays[tokens, in_sight] = self._record(partial(self._trunk.run, tokens, in_sight))
        return self._replays[tokens, in_sight]


def _logits_of(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    before_output = getattr(model, "head", None)  # ModernBERT has a layer more
    logits: Tensor = model.get_output_embeddings()(before_output(hidden) if before_output else hidden)
    return logits.float()


def _lay_out(placed: Sequence[tuple[Query, Lease]], tokens: int) -> tuple[NDArray[np.int64], list[int]]:
    """The trunk's inputs, with the windows end to end, and the columns whose logits are wanted."""
    inputs = np.zeros((INPUT_ROWS, tokens), dtype=np.int64)  # padding sees nothing, and writes to slot 0
    rows, column = [], 0
    for query, lease in placed:
        window, length, base = query.window, len(query.tokens), lease.slots.start
        assert length <= len(lease.slots)
        token, position, slot, first, end = inputs[:, column : column + len(window)]
        token[:], position[:] = query.tokens[window.start : window.stop], np.arange(window.start, window.stop)
        slot[:], first[:], end[:] = base + position, base, base + length
        if query.block_length and window.start < query.last_block:
            to_block_end = query.block_length - (position - query.last_block) % query.block_length
            np.copyto(end, slot + to_block_end, where=position < query.last_block)
        rows += [column + row - window.start for row in query.rows]
        column += len(window)
    return inputs, rows
