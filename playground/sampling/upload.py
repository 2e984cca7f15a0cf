"""The small arrays that a step needs on the device, sent there in one copy."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

OnDevice = Callable[[torch.device], Tensor]

_TYPES = {np.dtype(np.int64): torch.int64, np.dtype(np.float32): torch.float32}


class Upload:
    """Copies are gathered because each one makes the host wait for all the work queued on the card."""

    def __init__(self) -> None:
        self._waiting: list[NDArray[Any]] = []
        self._sent: list[Tensor] = []

    def integers(self, values: ArrayLike) -> OnDevice:
        return self._add(np.asarray(values, dtype=np.int64))

    def floats(self, values: ArrayLike) -> OnDevice:
        return self._add(np.asarray(values, dtype=np.float32))

    def _add(self, array: NDArray[Any]) -> OnDevice:
        self._waiting.append(array)
        return partial(self._fetch, len(self._sent) + len(self._waiting) - 1)

    def _fetch(self, index: int, device: torch.device) -> Tensor:
        """Asking for one array sends all that are waiting."""
        if index >= len(self._sent):
            self._send(device)
        return self._sent[index].to(device)

    def _send(self, device: torch.device) -> None:
        arrays, self._waiting = self._waiting, []
        *starts, size = accumulate((array.nbytes + -array.nbytes % 8 for array in arrays), initial=0)
        packed = np.empty(size, dtype=np.uint8)
        for array, start in zip(arrays, starts, strict=True):
            packed[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        arrived = torch.from_numpy(packed).to(device)
        for array, start in zip(arrays, starts, strict=True):
            self._sent.append(
                arrived[start : start + array.nbytes].view(_TYPES[array.dtype]).view(array.shape)
            )
