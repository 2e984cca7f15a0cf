"""The denoiser of the static step."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from playground.engines.masked.static.slots import Lease
from playground.engines.masked.static.step import LEASE, Placed, StaticStep, static_or_eager
from playground.engines.masked.static.trunk import INPUT_ROWS, Trunk, bytes_a_slot
from playground.engines.masked.torch_denoiser import TorchDenoiser
from playground.sampling.denoiser import Query


class StaticDenoiser(StaticStep, TorchDenoiser):
    _trunk_class = Trunk
    bytes_a_slot = staticmethod(bytes_a_slot)

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        with self._one_pass_at_a_time:
            model, leases = self._open_model(), [self._lease_for(query) for query in queries]
            return static_or_eager(queries, leases, partial(self._pass, model), super().predict)

    def _lease_for(self, query: Query) -> Lease | None:
        cache, length = query.cache, len(query.tokens)
        if cache is None:
            return self._slots.take(length)
        # A sequence can move in whenever all of it is computed afresh.
        whole = len(query.window) == length
        if LEASE not in cache and whole and (lease := self._slots.take(max(length, query.longest))):
            cache.clear()
            cache[LEASE] = lease
        return cache.get(LEASE)

    def _pass(self, model: PreTrainedModel, placed: Placed) -> list[Tensor]:
        count = sum(len(query.window) for query, _ in placed)
        inputs, rows = _lay_out(placed, padded := self._replays.padded(count))
        upload = placed[0][0].upload
        sent_inputs, sent_rows = upload.integers(inputs), upload.integers(rows)
        self._trunk.inputs(padded).copy_(sent_inputs(self._device))
        self._replays.run(count, max(lease.slots.start + len(query.tokens) for query, lease in placed))
        # The head is queued while the graph runs, so it gains nothing from being in it, and needs no padding.
        logits = _logits_of(model, self._trunk.hidden[sent_rows(self._device)])
        return list(logits.split([len(query.rows) for query, _ in placed]))


def _logits_of(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    before_output = getattr(model, "head", None)  # ModernBERT has a layer more
    logits: Tensor = model.get_output_embeddings()(before_output(hidden) if before_output else hidden)
    return logits.float()


def _lay_out(placed: Placed, tokens: int) -> tuple[NDArray[np.int64], list[int]]:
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
