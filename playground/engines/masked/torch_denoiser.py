"""A stock transformers model as a denoiser, one operation at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from playground.devices.hardware import return_freed_memory
from playground.engines.masked.attention import Segment, attend_by_segment, attention_for
from playground.engines.text.prefixes import Layer, Marks, Snapshot
from playground.errors import engine_closed
from playground.sampling.denoiser import Query
from playground.sampling.upload import OnDevice


class TorchDenoiser:
    cache_bytes = 0  # set aside for caches before any run

    def __init__(self, model: PreTrainedModel) -> None:
        self._model: PreTrainedModel | None = model
        self._device = model.device
        self._one_pass_at_a_time = RLock()
        self.can_cache = attention_for(model.config) is not None

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        upload = queries[0].upload
        if not self.can_cache:
            sent = [(upload.integers([query.tokens]), upload.integers(query.rows)) for query in queries]
            return [self._logits(*own) for own in sent]
        tokens: list[int] = []
        positions: list[int] = []
        rows: list[int] = []
        segments = []
        for query in queries:
            window, start = query.window, len(tokens)
            tokens += query.tokens[window.start : window.stop]
            positions += window
            rows += [start + row - window.start for row in query.rows]
            segments.append(Segment(slice(start, len(tokens)), query))
        logits = self._logits(
            upload.integers([tokens]),
            upload.integers(rows),
            position_ids=upload.integers([positions])(self._device),
            attend=partial(attend_by_segment, segments),
        )
        return list(logits.split([len(query.rows) for query in queries]))

    def marks(self, query: Query) -> Marks:
        return np.array(query.tokens[: query.last_block], dtype=np.int64)

    def snapshot(self, query: Query) -> Snapshot:
        assert query.cache
        finished = (query.cache[layer][:, :, :, : query.last_block] for layer in sorted(query.cache))
        return Snapshot((keys, values) for keys, values in finished)

    def restore(self, query: Query, layers: Iterable[Layer], length: int) -> Query:
        assert query.cache is not None
        query.cache.update(enumerate(map(torch.stack, layers)))
        return self._resumed_at(query, length)

    def close(self) -> None:
        self._model = None
        return_freed_memory()

    def _resumed_at(self, query: Query, length: int) -> Query:
        return replace(query, window=range(length, query.window.stop))

    def _open_model(self) -> PreTrainedModel:
        if self._model is None:
            raise engine_closed()
        return self._model

    def _logits(self, tokens: OnDevice, rows: OnDevice, **inputs: Any) -> Tensor:
        model = self._open_model()

        # Every stock head reads the trunk's last hidden state, so narrowing that spares it the other rows.
        def keep_wanted_rows(trunk: nn.Module, arguments: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, rows(output.last_hidden_state.device)]

        with self._one_pass_at_a_time, model.base_model.register_forward_hook(keep_wanted_rows):
            logits: Tensor = model(input_ids=tokens(self._device), **inputs).logits
        return logits[0].float()
