"""All that the playground changes in the process as a whole. Importing it changes nothing.

docs/python.md lists these changes for users. A variable that the user has set is left alone.
"""

import ctypes
import logging
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

REFUSAL = "Diffusion Playground runs no code from the hub. USE_HUB_KERNELS=YES allows it."

_M_ARENA_MAX = -8  # from malloc.h
_SPINS = "2000"
_PACKAGE = "kernels"
_FETCHERS = ("get_kernel", "get_locked_kernel", "install_kernel", "load_kernel")
_FETCHING_CLASSES = ("FuncRepository", "LayerRepository", "LockedFuncRepository", "LockedLayerRepository")


@cache
def prepare_for_models() -> None:
    """Call it before threads start and before torch is imported, where that is possible."""
    _share_one_heap()
    _spin_briefly()
    _forbid_hub_kernels()
    _silence_unused_kernels()


def prepare_to_serve() -> None:
    """Call it before Gradio is imported."""
    prepare_for_models()
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def prepare_for_zero_gpu() -> None:
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # transformers would load on threads without the emulation
    os.environ["USE_HUB_KERNELS"] = "NO"  # and fetch compiled code for a card that is not there yet
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive a fork


def quieten(*libraries: ModuleType) -> None:
    """For transformers and diffusers. What matters in their reports becomes an error of ours.

    Their other warnings would put users' prompts in the log.
    """
    for library in libraries:
        library.utils.logging.disable_progress_bar()
        is_users_choice = os.getenv(f"{library.__name__.upper()}_VERBOSITY")
        if library.utils.logging.get_verbosity() == logging.WARNING and not is_users_choice:
            library.utils.logging.set_verbosity_error()


def prepare_for_a_card() -> None:
    """From Hopper on, torch prefers cuDNN's attention, which plans each shape slowly and keeps it."""
    import torch

    torch.backends.cuda.enable_cudnn_sdp(False)


def _share_one_heap() -> None:
    """Models load and compute on threads, and glibc would give each thread a heap of its own.

    Such a heap returns large buffers to the system after each use, which costs a convolution a fault for
    every page, and yet it cannot be fully trimmed after an unload.
    """
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)(_M_ARENA_MAX, 1)


def _spin_briefly() -> None:
    """By default one of torch's threads spins for milliseconds as it waits for another.

    Beside another busy process, it then keeps a core from the very thread that it waits for. A short spin
    still bridges the gap between two operators. libgomp reads this only as torch is imported.
    """
    if sys.platform == "linux" and "OMP_WAIT_POLICY" not in os.environ and "torch" not in sys.modules:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)


def _silence_unused_kernels() -> None:
    """Where torchao and bitsandbytes are installed, other libraries import them, and they warn."""

    def matters(record: logging.LogRecord) -> bool:
        return not any(text in record.getMessage() for text in ("Failed to load", "is an Enum subclass"))

    for name in ("torchao", "torch.utils._pytree", "bitsandbytes.backends.cpu.ops"):
        logging.getLogger(name).addFilter(matters)


def _forbid_hub_kernels() -> None:
    """Libraries fetch compiled code from the hub through the package `kernels`, and all work without it.

    Importing that package would load torch, so this waits for whoever imports it.
    """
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
