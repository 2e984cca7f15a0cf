"""A llama.cpp model as a denoiser, through the binding's low-level calls."""

import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import llama_cpp
import numpy as np
import torch
from torch import Tensor

from playground.engines.gguf import library
from playground.engines.gguf.head import MaskedLmHead
from playground.engines.gguf.placement import LayerPlacement
from playground.errors import PlaygroundError, engine_closed
from playground.sampling.denoiser import Query

_CAPACITY_STEP = 256


class LlamaDenoiser:
    """With a `head`, llama.cpp gives hidden states and the head turns them into logits."""

    can_cache = False  # llama.cpp keeps no keys and values for these architectures

    def __init__(
        self,
        name: str,
        path: Path,
        placement: LayerPlacement,
        flash_attention: bool,
        head: MaskedLmHead | None,
    ) -> None:
        self._placement, self._flash_attention, self._head = placement, flash_attention, head
        library.start()
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = placement.gpu_layers
        # Were the file mapped, overwriting it would kill the process with SIGBUS.
        params.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        if placement.card is not None:
            params.split_mode, params.main_gpu = llama_cpp.LLAMA_SPLIT_MODE_NONE, placement.card
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        if not model:
            raise PlaygroundError(f"llama.cpp cannot load {name}: {library.last_failure()}.", "model")
        self._handles = _Handles(model)
        weakref.finalize(self, self._handles.free)  # at exit too, while llama_cpp can still be called
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.bytes_held = llama_cpp.llama_model_size(model) + (head.bytes_held if head else 0)

    def predict(self, queries: Sequence[Query]) -> list[Tensor]:
        # Each sequence gets its own pass: in a shared one, llama.cpp computes attention between
        # all of them and then masks it away.
        with self._handles.lock:
            if not self._handles.model:
                raise engine_closed()
            context = self._context_for(max(len(query.tokens) for query in queries))
            if self._head is None:
                return [context.logits(query, self._vocabulary_size) for query in queries]
            states = torch.cat([context.hidden_states(query, self._head.width) for query in queries])
            return list(self._head(states).split([len(query.rows) for query in queries]))

    def close(self) -> None:
        self._handles.free()
        self._head = None

    def _context_for(self, length: int) -> "_Context":
        """A context reserves memory for its longest sequence, so it follows the requests' sizes."""
        capacity, handles = length + -length % _CAPACITY_STEP, self._handles
        if handles.context is None or not capacity <= handles.context.capacity <= 4 * capacity:
            handles.free_context()
            params = llama_cpp.llama_context_default_params()
            params.n_ctx = params.n_batch = params.n_ubatch = capacity
            params.embeddings = self._head is not None
            params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_NONE
            params.op_offload = params.offload_kqv = self._placement.gpu_layers != 0
            params.flash_attn_type = (
                llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
                if self._flash_attention
                else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
            )
            handles.context = _Context(handles.model, params)
        return handles.context


class _Handles:
    """The memory that llama.cpp holds for one model. Whoever uses or frees it holds the lock."""

    def __init__(self, model: Any) -> None:
        self.model, self.lock = model, Lock()
        self.context: _Context | None = None

    def free_context(self) -> None:
        if self.context:
            self.context.free()
        self.context = None

    def free(self) -> None:
        with self.lock:
            self.free_context()
            if self.model:
                llama_cpp.llama_model_free(self.model)
            self.model = None


class _Context:
    def __init__(self, model: Any, params: Any) -> None:
        self.capacity: int = params.n_ubatch
        self._handle: Any = llama_cpp.llama_init_from_model(model, params)
        if not self._handle:
            raise PlaygroundError(
                f"llama.cpp has no room for {self.capacity:,} tokens ({library.last_failure()}). "
                "Use a shorter prompt or length.",
                "length",
            )
        self._batch = batch = llama_cpp.llama_batch_init(self.capacity, 0, 1)
        for position in range(self.capacity):
            batch.pos[position], batch.n_seq_id[position], batch.seq_id[position][0] = position, 1, 0
        self._tokens = np.ctypeslib.as_array(batch.token, (self.capacity,))
        self._wanted = np.ctypeslib.as_array(batch.logits, (self.capacity,))

    def logits(self, query: Query, width: int) -> Tensor:
        # The wanted rows come packed in order. A shifted model may want its first row twice.
        rows, places = np.unique(query.rows, return_inverse=True)
        self._forward(query.tokens, rows)
        packed = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._handle), (len(rows), width))
        return torch.from_numpy(packed[places])

    def hidden_states(self, query: Query, width: int) -> Tensor:
        self._forward(query.tokens, np.arange(len(query.tokens)))
        states = np.ctypeslib.as_array(
            llama_cpp.llama_get_embeddings(self._handle), (len(query.tokens), width)
        )
        return torch.from_numpy(states[query.rows])

    def free(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._handle)

    def _forward(self, tokens: list[int], rows: Any) -> None:
        self._batch.n_tokens = len(tokens)
        self._tokens[: len(tokens)] = tokens
        self._wanted[:] = 0
        self._wanted[: len(tokens)][rows] = 1
        threads = torch.get_num_threads()
        llama_cpp.llama_set_n_threads(self._handle, threads, threads)
        # llama_decode would log a line first, and a Ctrl-C that falls into the log's callback is lost.
        if llama_cpp.llama_encode(self._handle, self._batch):
            raise PlaygroundError(f"llama.cpp could not run the model: {library.last_failure()}.")
