"""ModernBERT's head for filling masks. llama.cpp's graph stops before it."""

import gguf
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from playground.engines.gguf.checks import stored_bytes
from playground.engines.gguf.header import Header, TensorEntry, damaged
from playground.errors import PlaygroundError

# llama.cpp refuses tensors that it does not know, so the bias travels in the metadata.
BIAS_KEY = "playground.decoder_bias"
_TENSORS = ("cls.weight", "cls.norm.weight", "token_embd.weight")


class MaskedLmHead:
    def __init__(self, name: str, header: Header) -> None:
        if BIAS_KEY not in header.metadata or not all(key in header.tensors for key in _TENSORS):
            raise PlaygroundError(
                f"{name} is an embedding model: it has no head for filling masks. "
                "Write a file that has one with: diffusion-playground convert.",
                "model",
            )
        self._dense, self._norm, self._decoder = (_read(header.tensors[key]) for key in _TENSORS)
        self._bias = torch.from_numpy(np.array(header.metadata[BIAS_KEY], np.float32))
        if self._bias.shape != self._decoder.shape[:1]:
            raise damaged(name, "its decoder's bias does not match its vocabulary")
        self._epsilon = header.own("attention.layer_norm_epsilon")
        self.width = len(self._norm)
        self.bytes_held = self._dense.nbytes + self._decoder.nbytes

    def __call__(self, states: Tensor) -> Tensor:
        states = functional.gelu(functional.linear(states, self._dense))
        states = functional.layer_norm(states, (self.width,), self._norm, eps=self._epsilon)
        return functional.linear(states, self._decoder, self._bias)


def _read(tensor: TensorEntry) -> Tensor:
    stored = np.fromfile(tensor.path, np.uint8, stored_bytes(tensor), offset=tensor.start)
    weights = gguf.dequantize(stored.reshape(*tensor.shape[:-1], -1), gguf.GGMLQuantizationType(tensor.type))
    return torch.from_numpy(weights)
