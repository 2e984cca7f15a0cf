"""Fake CUDA tensors, which have shapes and devices but no contents. Mixing devices raises, as on a card."""

import ctypes
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from playground.quantization import rotation

CARD = torch.device("cuda", 0)
_GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>);
"""


@cache
def _let_torch_switch_to_cuda():
    """A build of torch for the CPU has nothing to do that with."""
    home = Path(torch.__file__).parent
    with TemporaryDirectory() as folder:
        library = f"{folder}/guard.so"
        command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", "-xc++", "-", "-o", library]
        subprocess.run([*command, f"-L{home}/lib", "-lc10"], input=_GUARD, text=True, check=True)
        return ctypes.CDLL(library)


@contextmanager
def fake_card():
    if not torch.backends.cuda.is_built():
        _let_torch_switch_to_cuda()
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            yield
    finally:
        rotation._hadamard.cache_clear()  # or a real card would be given a fake matrix


class _Crossings(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        sources = {t.device.type for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim}
        if torch.is_tensor(result) and sources - {result.device.type}:
            self.counts["to the card" if result.is_cuda else "to the host"] += 1
        return result


@contextmanager
def counted_copies():
    """What reaches the host arrives as real zeros, so that a step can go on with it."""
    to_host = torch.Tensor.cpu

    def arrive(tensor):
        shape = to_host(tensor).shape
        fake_mode.enter_context(unset_fake_temporarily())
        return torch.zeros(shape)

    with _Crossings() as crossings, ExitStack() as fake_mode, patch.object(torch.Tensor, "cpu", arrive):
        yield crossings.counts
