"""Serving on Hugging Face's ZeroGPU, which lends a GPU to a forked process for the length of one call."""

# On import it begins to emulate CUDA on this thread, which has to come before any use of CUDA.
import spaces  # noqa: F401

from playground.serving.executors.zerogpu.executor import ZeroGpuExecutor

__all__ = ["ZeroGpuExecutor"]
