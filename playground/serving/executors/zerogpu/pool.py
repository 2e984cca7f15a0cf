"""The models that were loaded before launch, which are all that ZeroGPU can serve."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playground import engines
from playground.engines.base import Engine
from playground.errors import PlaygroundError
from playground.serving.pool import Key, Pool, log_loaded
from playground.settings.loading import LoadOptions
from playground.status import Progress

log = logging.getLogger(__name__)


class PreloadedPool(Pool):
    def __init__(self, budget: int | None = None) -> None:
        super().__init__(budget)
        self._engines: dict[Key, Engine[Any]] = {}

    def preload(self, name: str, options: LoadOptions) -> None:
        """Load on the calling thread, since only the one that imported `spaces` has its emulation of CUDA."""
        if (name, options) in self._engines:
            return
        if engines.runs_as_gguf(name, options):
            message = f"ZeroGPU lends its GPU to PyTorch alone, so {name} cannot run as GGUF here."
            raise PlaygroundError(f"{message} Name a transformers checkpoint, without a GGUF type.", "model")
        log.info("Loading %s", name)
        loader = engines.recognise(name, options)
        held = sum(engine.info.bytes_held for engine in self._engines.values())
        loader.check_fits((self._budget or loader.memory_budget) - held)
        loader.download()
        engine = self._engines[name, options] = loader.load()
        engine.quantizations = (engine.info.quantization,)
        log_loaded(engine.info)

    @contextmanager
    def lease(self, name: str, options: LoadOptions, progress: Progress) -> Iterator[Engine[Any]]:
        if (name, options) not in self._engines:
            raise PlaygroundError(f"{name} was not loaded at the start, and ZeroGPU cannot now.", "model")
        yield self._engines[name, options]

    def loaded(self) -> dict[Key, Engine[Any]]:
        return dict(self._engines)
