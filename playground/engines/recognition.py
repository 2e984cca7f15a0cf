"""From a model's name to its engine: recognise it, size it, fetch it, load it.

Each engine is imported only once a model needs it, since they bring heavy libraries.
"""

from contextlib import suppress
from typing import Any

from playground.engines.base import AUTOREGRESSIVE, GEMMA, Engine, Loader
from playground.errors import PlaygroundError
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import Progress, ignore_progress


def fetch(
    name: str,
    options: LoadOptions,
    progress: Progress = ignore_progress,
    budget: int | None = None,
    reserved: int = 0,
) -> Loader:
    """A model that is ready to load. One that does not fit is refused before its weights are fetched.

    Without a `budget` it has the device's. `reserved` counts the bytes of the models that must stay.
    """
    loader = recognise(name, options, progress)
    loader.check_fits((budget or loader.memory_budget) - reserved)
    loader.download()
    return loader


def runs_as_gguf(name: str, options: LoadOptions) -> bool:
    return name.lower().endswith(".gguf") or options.quantization in GGUF_TYPES


def recognise(name: str, options: LoadOptions, progress: Progress = ignore_progress) -> Loader:
    """Pick the engine for a model from its small files, before any weights are fetched."""
    if runs_as_gguf(name, options):
        return _recognise_gguf(name, options, progress)

    from playground.engines.loading.repository import Repository

    repository = Repository(name, progress)
    if repository.require("model_index.json", "config.json") == "model_index.json":
        from playground.engines.images.loader import PipelineLoader

        return PipelineLoader(repository, options)

    from playground.engines.stock.loader import StockLoader, detect

    family = options.family or detect(repository.read_json("config.json"))
    if family == GEMMA:
        from playground.engines.gemma.engine import GemmaEngine

        return StockLoader(repository, options, family, GemmaEngine)
    if family == AUTOREGRESSIVE:
        from playground.engines.autoregressive import AutoregressiveEngine

        return StockLoader(repository, options, family, AutoregressiveEngine)

    from playground.engines.masked.loader import MaskedLoader

    return MaskedLoader(repository, options)


def sizes_of(engine: Engine[Any], loader: Loader, options: LoadOptions) -> dict[str, int]:
    """The bytes that a loaded model would take with each quantization that is open to it."""
    sizes = {scheme: loader.bytes_as(scheme) for scheme in loader.quantizations}
    # A checkpoint may run on torch or on llama.cpp, and a loader knows the sizes on its own side alone.
    if others := set(engine.quantizations) - {*sizes, options.quantization}:
        with suppress(PlaygroundError):  # the other side refuses it, so its schemes are not offered
            if runs_as_gguf(loader.name, options):
                on_torch = recognise(loader.name, options.model_copy(update={"quantization": "none"}))
                sizes |= {scheme: on_torch.bytes_as(scheme) for scheme in on_torch.quantizations}
            else:
                from playground.engines.gguf.checkpoint_reader import CheckpointReader
                from playground.engines.gguf.sizes import bytes_in_memory
                from playground.engines.loading.repository import Repository

                checkpoint = CheckpointReader(Repository(loader.name), options.family)
                sizes |= {scheme: bytes_in_memory(checkpoint, scheme) for scheme in others}
    offered = {scheme: sizes[scheme] for scheme in engine.quantizations if scheme in sizes}
    return offered | {options.quantization: engine.info.bytes_held}


def _recognise_gguf(name: str, options: LoadOptions, progress: Progress) -> Loader:
    """A GGUF file, or a checkpoint that is wanted as one."""
    from playground.engines.loading.gguf_offer import require_extra

    if not name.lower().endswith(".gguf"):
        require_extra()
        from playground.engines.gguf.loaders import ConversionLoader

        return ConversionLoader(name, options, progress)

    from playground.engines.gguf.checks import check_architecture
    from playground.engines.gguf.location import locate

    file = locate(name, progress)
    if file.architecture == GEMMA:
        from playground.engines.gemma.runner import runner_loader

        return runner_loader(name, file.path, options, file.download)

    check_architecture(name, file.architecture)  # first, so that nobody compiles the extra in vain
    require_extra()
    from playground.engines.gguf.loaders import FileLoader

    return FileLoader(name, file, options)
