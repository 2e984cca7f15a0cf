"""Records work as CUDA graphs."""

from collections.abc import Callable
from functools import cache
from threading import Lock

import torch

_ONE_RECORDING_AT_A_TIME = Lock()


class GraphRecorder:
    """Its graphs share their working memory, so only one may run at a time."""

    def __init__(self, card: torch.device) -> None:
        self._card, self._memory = card, torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        # Not torch.cuda.graph, which halts the whole card and would disturb the models that are running.
        graph = torch.cuda.CUDAGraph()
        with _ONE_RECORDING_AT_A_TIME, torch.cuda.device(self._card):
            work()  # compiling cannot be recorded, and happens on the first call
            with torch.cuda.stream(_recording_stream(self._card)):
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
        return graph.replay


@cache
def _recording_stream(card: torch.device) -> torch.cuda.Stream:
    """One for all models, since cuBLAS keeps working memory for each stream that it has met."""
    return torch.cuda.Stream(card)
