"""Watch, steer and serve diffusion models."""

from __future__ import annotations

from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from playground.errors import PlaygroundError
from playground.frames import Cell, Frame, Trace

if TYPE_CHECKING:
    from playground.engines.base import Engine

__all__ = ["Cell", "Frame", "PlaygroundError", "Trace", "load"]


def load(
    model: str | PathLike[str] | None = None,
    *,
    device: str = "auto",
    dtype: str = "auto",
    quantization: str = "none",
    family: str | None = None,
    **more: Any,
) -> Engine[Any]:
    """Load a model by hub id, folder or GGUF file. Without one, load the default for this hardware.

    `more` takes max_context, gpu_layers, flash_attention and gemma_runner.
    """
    from playground import catalog, engines
    from playground.settings import LoadOptions, validate

    given = {"device": device, "dtype": dtype, "quantization": quantization, "family": family, **more}
    options = validate(LoadOptions, given)
    name = catalog.fetch_default(options).name if model is None else fspath(model)
    plan = engines.plan(name, options)
    plan.check_fits(plan.memory_budget)
    plan.download()
    return plan.load()
