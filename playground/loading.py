"""The default models for this hardware, and loading one by name."""

import logging
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from playground import process
from playground.engines.base import Engine, Kind
from playground.engines.recognition import find_loader, load_engine, ready_loader
from playground.errors import HubBusyError, ModelUnavailableError
from playground.models.catalogue import (
    FALLBACK,
    FAST_IMAGES,
    IMAGE_FALLBACK,
    LARGE_IMAGES,
    LLADA,
    SMALL_CHAT,
    SMALL_IMAGES,
    SUDOKU,
    KnownModel,
)
from playground.models.spec import ModelSpec
from playground.settings.description import validate
from playground.settings.loading import LoadOptions
from playground.status import Progress, ignore_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Default:
    name: str
    notice: str | None = None  # why it is not the first choice


def preferred_models(options: LoadOptions) -> list[KnownModel]:
    """The candidates for the default, best first."""
    from playground.devices import hardware
    from playground.models.outlook import estimated_bytes

    device = hardware.pick_device(options.device)
    llada_bytes = estimated_bytes(LLADA, options.quantization, hardware.pick_dtype(options.dtype, device))
    holds_llada = device.type == "cuda" and llada_bytes <= hardware.memory_budget(device)
    return [*[LLADA] * holds_llada, SMALL_CHAT, FALLBACK, SUDOKU]


def preferred_image_models(options: LoadOptions) -> list[KnownModel]:
    """Four steps of FAST_IMAGES are less work than the smaller one's 25 with guidance."""
    from playground.devices import hardware

    device = hardware.pick_device(options.device)
    dtype = hardware.pick_dtype(options.dtype, device)
    most_parameters = hardware.memory_budget(device) / dtype.itemsize
    usual = [FAST_IMAGES if FAST_IMAGES.parameters <= most_parameters else SMALL_IMAGES, IMAGE_FALLBACK]
    # It is published in bfloat16, and a card without that type is too slow for it.
    suits_large = device.type == "cuda" and str(dtype) == "torch.bfloat16"
    return [LARGE_IMAGES, *usual] if suits_large and LARGE_IMAGES.parameters <= most_parameters else usual


def choose_default(kind: Kind, options: LoadOptions, progress: Progress = ignore_progress) -> Default:
    """Download the best model for this machine, or the next best if that one cannot be had at all."""
    process.prepare_for_models()  # before torch is imported, to look at the hardware
    options.check_names_no_model()
    candidates = preferred_image_models(options) if kind == "image" else preferred_models(options)
    failures = []
    for model in candidates:
        try:
            find_loader(ModelSpec.parse(model.name, options), progress).download()
        except HubBusyError:
            raise  # a passing fault is no reason to answer with another model
        except ModelUnavailableError as error:
            failures.append(str(error))
            continue
        if not failures:
            return Default(model.name)
        notice = f"{candidates[0].name} could not be fetched, so this is {model.name}"
        notice += f", which {model.caveat}." if model.caveat else "."
        log.warning("%s %s", notice, failures[-1])
        return Default(model.name, notice)
    raise ModelUnavailableError(f"No default model could be fetched. {failures[-1]}", "model")


def load(
    model: str | PathLike[str] | None = None,
    *,
    device: str = "auto",
    dtype: str = "auto",
    quantization: str = "none",
    family: str | None = None,
    adapter: Any = None,
    revision: str | None = None,
    **more: Any,
) -> Engine[Any]:
    """Load a model by hub id, folder or GGUF file. Without one, load the default for this hardware.

    `adapter` is a LoRA's folder, file or hub id, as "NAME" or "NAME:WEIGHT", a list of those, or a mapping
    of names to weights. `revision` is a branch, tag or commit on the hub.
    `more` takes max_context, gpu_layers, flash_attention and gemma_runner.
    """
    holding = {"device": device, "dtype": dtype, "quantization": quantization, "family": family}
    options = validate(LoadOptions, {**holding, "adapter": adapter, "revision": revision, **more})
    name = choose_default("text", options).name if model is None else fspath(model)
    return load_engine(ready_loader(ModelSpec.parse(name, options)))
