"""From a model's name to its engine: recognise it, size it, fetch it, load it.

Each engine is imported only once a model needs it, since they bring heavy libraries.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from playground.engines.base import AUTOREGRESSIVE, GEMMA, Engine, Loader
from playground.engines.loading.known_models import SUDOKU
from playground.errors import PlaygroundError
from playground.settings.adapters import Adapter
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import Progress, ignore_progress

if TYPE_CHECKING:
    from playground.engines.loading.repository import Repository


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
    from playground.engines.loading.adapters import files
    from playground.engines.loading.repository import Repository

    adapters = [files.find_adapter(Adapter.parse(adapter), progress) for adapter in options.adapter]
    if name.lower().endswith(".gguf"):
        loader = _recognise_gguf(name, options, progress)
    elif name.endswith(".safetensors"):
        from playground.engines.images.single_file import SingleFileLoader

        loader = SingleFileLoader(name, options, progress)
    else:
        repository = Repository(name, progress, options.revision)
        if files.is_adapter(repository):
            own = files.adapter_in(repository, Adapter(name))
            # Named as its own adapter too, it has the weight that is given there.
            adapters = adapters if any(one.adapter.name == name for one in adapters) else [own, *adapters]
            repository = files.base_of(own, progress)
        loader = _loader_for(repository, options, progress)
        loader.name = name
    if adapters:
        loader.adapt(adapters)
    return loader


def _loader_for(repository: "Repository", options: LoadOptions, progress: Progress) -> Loader:
    if options.quantization in GGUF_TYPES:
        from playground.engines.loading.gguf_offer import require_extra

        require_extra()
        from playground.engines.gguf.loaders import ConversionLoader

        return ConversionLoader(repository, options, progress)
    if repository.require("model_index.json", "config.json") == "model_index.json":
        from playground.engines.images.loader import PipelineLoader

        return PipelineLoader(repository, options)

    from playground.engines.stock.loader import StockLoader, detect

    config = repository.read_json("config.json")
    if (options.family or config.get("task")) == SUDOKU.family:
        from playground.engines.sudoku.engine import SudokuLoader

        return SudokuLoader(repository, options)
    family = options.family or detect(config)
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
            scheme = "none" if runs_as_gguf(loader.name, options) else min(others)
            other = recognise(loader.name, options.model_copy(update={"quantization": scheme}))
            sizes |= {scheme: other.bytes_as(scheme) for scheme in other.quantizations}
    offered = {scheme: sizes[scheme] for scheme in engine.quantizations if scheme in sizes}
    return offered | {options.quantization: engine.info.bytes_held}


def _recognise_gguf(name: str, options: LoadOptions, progress: Progress) -> Loader:
    from playground.engines.gguf.checks import check_architecture
    from playground.engines.gguf.location import locate
    from playground.engines.loading.gguf_offer import require_extra

    file = locate(name, progress, options.revision)
    if file.architecture == GEMMA:
        from playground.engines.gemma.runner import RunnerLoader

        return RunnerLoader(name, file.path, options, file.download)

    check_architecture(name, file.architecture)  # first, so that nobody compiles the extra in vain
    require_extra()
    from playground.engines.gguf.loaders import FileLoader

    return FileLoader(name, file, options)
