"""A stock transformers model as a denoiser."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from playground.engines.loading.hardware import return_freed_memory
from playground.engines.masked.attention import Segment, attention_for
from playground.errors import PlaygroundError
from playground.sampling.denoiser import Query


class TorchDenoiser:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model: PreTrainedModel | None = model
        self._device = model.device
        self._one_pass_at_a_time = Lock()
        self.can_cache = attention_for(model.config) is not None

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        if not self.can_cache:
            return [self._logits(query.tokens, query.rows) for query in queries]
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
        position_ids = torch.tensor([positions], device=self._device)
        logits = self._logits(tokens, rows, position_ids=position_ids, segments=segments)
        return list(logits.split([len(query.rows) for query in queries]))

    def close(self) -> None:
        self._model = None
        return_freed_memory()

    def _logits(self, tokens: list[int], rows: list[int], **inputs: Any) -> Tensor:
        model = self._model
        if model is None:
            raise PlaygroundError("This engine has been closed. Load the model again.")

        # Every stock head reads the trunk's last hidden state, so narrowing that spares it the other rows.
        def keep_wanted_rows(trunk: nn.Module, arguments: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, rows]

        with self._one_pass_at_a_time, model.base_model.register_forward_hook(keep_wanted_rows):
            logits: Tensor = model(input_ids=torch.tensor([tokens], device=self._device), **inputs).logits
        return logits[0].float()
