"""Engines turn requests into frames. Importing this package loads no torch."""

import logging

from playground.engines.loading import hub_kernels, threads
from playground.engines.recognition import fetch, recognise, runs_as_gguf, sizes_of

__all__ = ["fetch", "recognise", "runs_as_gguf", "sizes_of"]

hub_kernels.forbid()
threads.wait_briefly()

# Where they are installed, other libraries import torchao and bitsandbytes, which warn of unused kernels.
for _name in ("torchao", "torch.utils._pytree", "bitsandbytes.backends.cpu.ops"):
    logging.getLogger(_name).addFilter(
        lambda record: (
            not any(text in record.getMessage() for text in ("Failed to load", "is an Enum subclass"))
        )
    )
