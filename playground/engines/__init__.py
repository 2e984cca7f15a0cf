"""Engines turn requests into frames. Importing this package loads no torch."""

import logging
import os

from playground.engines.base import Plan
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import Progress, ignore_progress

# On a GPU, transformers would fetch compiled kernels from the hub and run them, and fail without it.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

# As they are imported, torchao and bitsandbytes warn of optional kernels that are not used here.
for _name in ("torchao", "torch.utils._pytree", "bitsandbytes.backends.cpu.ops"):
    logging.getLogger(_name).addFilter(
        lambda record: (
            not any(text in record.getMessage() for text in ("Failed to load", "is an Enum subclass"))
        )
    )


def runs_as_gguf(name: str, options: LoadOptions) -> bool:
    return name.lower().endswith(".gguf") or options.quantization in GGUF_TYPES


def plan(name: str, options: LoadOptions, progress: Progress = ignore_progress) -> Plan:
    """Pick the engine for a model from its small files, before any weights are fetched."""
    if runs_as_gguf(name, options):
        from playground.engines.gguf import plan_gguf

        return plan_gguf(name, options, progress)

    from playground.engines.loading.repository import Repository

    repository = Repository(name, progress)
    if repository.require("model_index.json", "config.json") == "model_index.json":
        from playground.engines.images import plan_images

        return plan_images(repository, options)

    from playground.engines.stock_families import plan_unmasked

    if unmasked := plan_unmasked(repository, options):
        return unmasked

    from playground.engines.masked.loader import CheckpointPlan

    return CheckpointPlan(repository, options)
