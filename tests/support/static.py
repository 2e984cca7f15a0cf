"""The static step without a card: its operations are traced once, and replayed as a graph would be."""

from functools import partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import playground
from playground import quantization
from playground.engines.masked.static.denoiser import StaticDenoiser
from playground.quantization import schemes
from playground.quantization.weight_only import WeightOnlyMatrix
from tests.support.oracle import ORACLE

aten = torch.ops.aten
_WAIT_FOR_THE_HOST = (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal)


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket not in _WAIT_FOR_THE_HOST, f"a graph cannot hold {operator}"
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        """No Python of the model runs, so numbers and shapes stay as they were recorded."""
        fresh = {}
        self.replays += 1
        for operator, args, kwargs, recorded in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda t: fresh.get(id(t), t), (args, kwargs))
            results = zip(tree_leaves(recorded), tree_leaves(operator(*args, **kwargs)), strict=True)
            fresh.update({id(old): new for old, new in results})


class TapeRecorder:
    def __init__(self):
        self.tapes = []

    def __call__(self, work):
        with _Tape() as tape:
            work()
        self.tapes.append(tape)
        return tape.replay


def as_on_a_card(folder, scheme="none"):
    """With the weights in the forms that a card holds, and not in those that a CPU picks for itself."""
    with patch.object(quantization, "while_loading", lambda scheme: {}):
        engine = playground.load(ORACLE / folder, device="cpu")
    on_the_cpu = partial(WeightOnlyMatrix, device=torch.device("cpu"))
    with patch.object(schemes, "WeightOnlyMatrix", lambda weight, scheme, _: on_the_cpu(weight, scheme)):
        quantization.quantize(engine._denoiser._model, scheme, torch.device("cuda"))
    return engine


def static_engine(folder, slots=1024, record=None, compiler=None):
    engine = as_on_a_card(folder)
    engine._denoiser = StaticDenoiser(engine._denoiser._model, slots, record or TapeRecorder(), compiler)
    return engine
