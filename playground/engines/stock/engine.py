"""An engine around a transformers model without a mask token, which takes one run at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from playground.engines.base import ModelInfo, Request, RunT
from playground.engines.faults import engine_closed
from playground.engines.loading.hardware import return_freed_memory
from playground.engines.loading.repository import Repository
from playground.engines.text.engine import TextEngine
from playground.engines.text.run import Setup
from playground.engines.text.vocabulary import Vocabulary
from playground.errors import PlaygroundError
from playground.frames import Frame


class StockEngine(TextEngine[RunT]):
    def __init__(
        self, info: ModelInfo, model: Any, vocabulary: Vocabulary, stop_ids: tuple[int, ...]
    ) -> None:
        super().__init__(info, vocabulary, model.config.get_text_config().vocab_size, stop_ids)
        self._model = model

    def read_side_files(self, repository: Repository) -> None:
        """Called once after loading, for an engine that needs more than weights and a tokenizer."""

    def step(self, runs: Sequence[RunT]) -> list[Frame]:
        self._open_model()
        for run in runs:
            run.start_clock()
        try:
            return [self._advance(run) for run in runs]
        except torch.OutOfMemoryError:
            raise PlaygroundError(
                "The device ran out of memory. Shorten the prompt, or use quantization."
            ) from None

    def close(self) -> None:
        self._model = None
        return_freed_memory()

    def _open_model(self) -> Any:
        if self._model is None:
            raise engine_closed()
        return self._model

    @abstractmethod
    def _advance(self, run: RunT) -> Frame: ...

    def _set_up(self, request: Request) -> Setup:
        setup = super()._set_up(request)
        self._check_context(setup, self._positions_beyond(setup.settings, setup.trace.prompt_tokens))
        return setup
