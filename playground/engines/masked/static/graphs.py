"""Records work as CUDA graphs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import Any

import torch

_ONE_RECORDING_AT_A_TIME = Lock()


class GraphRecorder:
    """Its graphs share their working memory, so only one may run at a time."""

    def __init__(self, card: torch.device) -> None:
        self._card, self._memory = card, torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        with _ONE_RECORDING_AT_A_TIME, torch.cuda.device(self._card):
            work()  # compiling cannot be recorded, and happens on the first call
            try:
                return self._record(work, self._memory).replay
            except Exception:
                # Until a recording ends well, torch refuses to draw random numbers on the card.
                with suppress(RuntimeError):
                    self._record(lambda: torch.ones(1, device=self._card), None)
                raise

    def _record(self, work: Callable[[], object], memory: Any) -> torch.cuda.CUDAGraph:
        # Not torch.cuda.graph, which halts the whole card and would disturb the models that are running.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(_recording_stream(self._card)):
            graph.capture_begin(memory, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph


@cache
def _recording_stream(card: torch.device) -> torch.cuda.Stream:
    """One for all models, since cuBLAS keeps working memory for each stream that it has met."""
    return torch.cuda.Stream(card)
