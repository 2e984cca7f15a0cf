"""Engines turn requests into frames. Importing this package loads no torch."""

import logging

from playground.engines.base import Loader
from playground.engines.loading import hub_kernels
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import Progress, ignore_progress

hub_kernels.forbid()

# As they are imported, torchao and bitsandbytes warn of optional kernels that are not used here.
for _name in ("torchao", "torch.utils._pytree", "bitsandbytes.backends.cpu.ops"):
    logging.getLogger(_name).addFilter(
        lambda record: (
            not any(text in record.getMessage() for text in ("Failed to load", "is an Enum subclass"))
        )
    )


def runs_as_gguf(name: str, options: LoadOptions) -> bool:
    return name.lower().endswith(".gguf") or options.quantization in GGUF_TYPES


def recognise(name: str, options: LoadOptions, progress: Progress = ignore_progress) -> Loader:
    """Pick the engine for a model from its small files, before any weights are fetched."""
    if runs_as_gguf(name, options):
        from playground.engines.gguf import gguf_loader

        return gguf_loader(name, options, progress)

    from playground.engines.loading.repository import Repository

    repository = Repository(name, progress)
    if repository.require("model_index.json", "config.json") == "model_index.json":
        from playground.engines.images import image_loader

        return image_loader(repository, options)

    from playground.engines.stock_families import stock_loader

    if unmasked := stock_loader(repository, options):
        return unmasked

    from playground.engines.masked.loader import MaskedLoader

    return MaskedLoader(repository, options)
