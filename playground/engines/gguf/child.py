"""The llama.cpp calls that get a process of their own: one may abort, and the other cannot be interrupted.

This file is run as a script and imports nothing of the project, so that it starts quickly.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def run(task: str, *paths: Path, on_line: Callable[[str], None] = lambda line: None) -> str | None:
    """Do one of the tasks below. If it fails, return the reason from llama.cpp's log."""
    lines = []
    with subprocess.Popen(
        [sys.executable, "-P", __file__, task, *paths],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"GGML_NO_BACKTRACE": "1"},
    ) as child:
        try:
            for line in child.stdout or ():
                lines.append(line.strip())
                on_line(line)
        except BaseException:
            child.kill()
            raise
    for path in paths:  # the reason may be shown to anyone
        lines = [line.replace(f"{path.parent}{os.sep}", "") for line in lines]
    return reason_in(lines) if child.returncode else None


def reason_in(log: list[str]) -> str:
    """The first line that tells of a failure, without the name of its function or source file."""
    lines = [line.strip() for line in log if line.strip()] or ["it gave no reason"]
    marks = ("GGML_ASSERT", "error loading", "failed to", "what():")
    line = next((line for line in lines if any(mark in line for mark in marks)), lines[-1])
    return line.split(": ", 1)[-1][:300].rstrip(".")


def _rehearse(path: bytes) -> bool:
    """Load all but the weights, and build the graph of a forward pass."""
    import llama_cpp

    model_params = llama_cpp.llama_model_default_params()
    model_params.no_alloc, model_params.n_gpu_layers = True, 0
    model_params.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
    model = llama_cpp.llama_model_load_from_file(path, model_params)
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = 32
    params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_NONE
    return bool(model and llama_cpp.llama_init_from_model(model, params))


def _quantize(original: bytes, target: bytes) -> bool:
    import ctypes

    import llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
    return not llama_cpp.llama_model_quantize(original, target, ctypes.byref(params))


def _main(task: str, *paths: str) -> None:
    import llama_cpp

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # without its parent, it ends at its next log line
    llama_cpp.llama_log_set(llama_cpp.llama_log_callback(), None)  # llama.cpp's own, which is unbuffered
    llama_cpp.llama_backend_init()
    tasks: dict[str, Callable[..., bool]] = {"rehearse": _rehearse, "q4_k_m": _quantize}
    sys.exit(not tasks[task](*map(os.fsencode, paths)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
