"""Keeps every library in the process from fetching compiled code from the hub and running it.

They all do so through the package `kernels`, some as they are imported, and they all work without it.
"""

import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

REFUSAL = "Diffusion Playground runs no code from the hub. USE_HUB_KERNELS=YES allows it."

_PACKAGE = "kernels"
_FETCHERS = ("get_kernel", "get_locked_kernel", "install_kernel", "load_kernel")
_FETCHING_CLASSES = ("FuncRepository", "LayerRepository", "LockedFuncRepository", "LockedLayerRepository")


def forbid() -> None:
    """It does not import the package, which would load torch, but waits for whoever does."""
    if os.environ.setdefault("USE_HUB_KERNELS", "NO").upper() in ("1", "ON", "TRUE", "YES"):
        return
    if package := sys.modules.get(_PACKAGE):
        _disarm(package)
    else:
        sys.meta_path.insert(0, _DisarmOnImport())


class _DisarmOnImport(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _PACKAGE else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_disarm(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _PACKAGE:
                    _disarm(module)

            loader.exec_module = execute_and_disarm
        return spec


def _disarm(package: ModuleType) -> None:
    if not hasattr(package, "get_locked_kernel"):  # some other module of that name
        return
    for name in _FETCHERS:
        setattr(package, name, _refuse)
    for name in _FETCHING_CLASSES:
        if repository := getattr(package, name, None):
            repository.load = _refuse


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise ImportError(REFUSAL)
