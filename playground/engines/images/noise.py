"""The seeds of a run's pictures, and noise that lies between two seeds'."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import cos, pi, sin
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from playground.settings.images import ImageSettings


class Noise:
    """A generator for each picture. `seed` may be one that held before a fork."""

    def __init__(self, settings: ImageSettings, seed: int) -> None:
        pictures = [settings.of_picture(index) for index in range(settings.n)]
        self.generators = [_generator(seed + one["seed"] - settings.seed) for one in pictures]
        self._others = {
            id(own): (_generator(one["variation_seed"]), one["variation"])
            for own, one in zip(self.generators, pictures, strict=True)
            if one["variation"] and one["variation_seed"] is not None
        }

    def varied(self) -> AbstractContextManager[Any]:
        """Within it, each of this thread's draws moves towards the variation seed's.

        Pipelines draw in many shapes and places, and some schedulers draw again at every step.
        """
        return _Blending(self._others) if self._others else nullcontext()


class _Blending(TorchFunctionMode):
    def __init__(self, others: dict[int, tuple[torch.Generator, float]]) -> None:
        super().__init__()
        self._others = others

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), named: Any = None
    ) -> Any:
        result = function(*arguments, **(named or {}))
        if function is not torch.randn or id((named or {}).get("generator")) not in self._others:
            return result
        generator, share = self._others[id(named["generator"])]
        other = function(*arguments, **named | {"generator": generator})
        # Along the arc between them, where noise keeps its variance. On the straight line it would fade.
        return other if share == 1 else cos(share * pi / 2) * result + sin(share * pi / 2) * other


def _generator(seed: int) -> torch.Generator:
    return torch.Generator("cpu").manual_seed(seed)
