"""llama.cpp, started once, with its log kept for error messages."""

import ctypes
from collections import deque
from functools import cache
from types import ModuleType

from playground.engines.gguf.child import reason_in
from playground.errors import PlaygroundError

_ERROR = 4  # ggml's log level
_errors: deque[str] = deque(maxlen=8)


@cache
def start() -> None:
    llama_cpp = _import()
    llama_cpp.llama_log_set(_log_callback(), None)
    llama_cpp.llama_backend_init()


def last_failure() -> str:
    """Why the last call failed. The log is the only place where llama.cpp says."""
    reason = reason_in(list(_errors))
    _errors.clear()
    return reason


def can_use_a_gpu() -> bool:
    start()
    return bool(_import().llama_supports_gpu_offload())


def _import() -> ModuleType:
    try:
        import llama_cpp
    except (OSError, RuntimeError) as error:
        message = f"llama-cpp-python is installed but does not start ({error}). Install it again."
        raise PlaygroundError(message, "model") from error
    # Older builds abort on input that this one refuses, and lay out their structures differently.
    if not hasattr(llama_cpp, "LLAMA_LOAD_MODE_NONE"):
        message = f"llama-cpp-python {llama_cpp.__version__} is too old; 0.3.38 or later is needed."
        raise PlaygroundError(message, "model")
    return llama_cpp


@cache  # llama.cpp holds only a pointer to it
def _log_callback() -> object:
    def keep_errors(level: int, text: bytes, _: ctypes.c_void_p) -> None:
        if level == _ERROR:
            _errors.append(text.decode(errors="replace"))

    return _import().llama_log_callback(keep_errors)
