"""From a model's spec to its engine: find its loader, size it, download it, load it.

Each engine is imported only once a model needs it, since they bring heavy libraries.
"""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from playground import process
from playground.engines.base import AUTOREGRESSIVE, GEMMA, Engine, Kind
from playground.engines.loader import Loader
from playground.errors import PlaygroundError
from playground.models.catalogue import SUDOKU
from playground.models.spec import ModelSpec
from playground.settings.loading import GGUF_TYPES
from playground.status import Progress, ignore_progress

if TYPE_CHECKING:
    from playground.models.files import ModelFiles

# stable-diffusion.cpp names no architecture, and some converters have names of their own for any.
_GGUF_OF_PICTURES = ("flux", "flux2", "qwen_image", "lumina2", "sd1", "sd3", "sdxl", "unnamed", "pig", "cow")


def find_loader(spec: ModelSpec, progress: Progress = ignore_progress) -> Loader:
    """Pick the engine for a model from its small files, before any weights are fetched."""
    process.prepare_for_models()
    from playground.models.files import find_files

    files = find_files(spec, progress)
    loader = (
        _loader_of_a_file(files, progress) if spec.source.filename else _loader_of_a_folder(files, progress)
    )
    loader.name, loader.files = spec.label, files
    if files.adapters:
        loader.adapt(files.adapters)
    return loader


def kind_of(files: "ModelFiles") -> Kind:
    if not files.spec.is_gguf_file:
        return files.kind
    from playground.engines.gguf.location import locate

    return "image" if locate(files.repository).architecture in _GGUF_OF_PICTURES else "text"


def ready_loader(
    spec: ModelSpec, progress: Progress = ignore_progress, budget: int | None = None, reserved: int = 0
) -> Loader:
    """With its weights on this machine. A model that does not fit is refused before they are fetched.

    Without a `budget` it has the device's. `reserved` counts the bytes of the models that must stay.
    """
    loader = find_loader(spec, progress)
    loader.check_fits((budget or loader.memory_budget) - reserved)
    loader.download()
    return loader


def load_engine(loader: Loader) -> Engine[Any]:
    """The engine, under the names in its spec and with the fingerprint of its files."""
    # First, so that files which change during the load count as newer than the engine.
    spec, fingerprint = loader.files.spec, loader.files.fingerprint()
    engine = loader.load()
    engine.info = replace(engine.info, name=spec.name, adapter=spec.adapter_names, fingerprint=fingerprint)
    engine.keep_prompts_within(room_for_prompts(loader.memory_budget, engine.info.bytes_held))
    return engine


def room_for_prompts(budget: int, held: int) -> int:
    """A tenth of the budget, and never more than half of what the weights leave: runs need room too."""
    return max(min(budget // 10, (budget - held) // 2), 0)


def _loader_of_a_folder(files: "ModelFiles", progress: Progress) -> Loader:
    repository, options = files.repository, files.spec.options
    if options.quantization in GGUF_TYPES:
        from playground.models.gguf_offer import require_extra

        require_extra()
        from playground.engines.gguf.loaders import ConversionLoader

        return ConversionLoader(repository, options, progress)
    if files.kind == "image":
        from playground.engines.images.loader import PipelineLoader

        return PipelineLoader(repository, options)

    from playground.engines.stock_loader import StockLoader, stock_family_of

    config = repository.read_json("config.json")
    if (options.family or config.get("task")) == SUDOKU.family:
        from playground.engines.sudoku.engine import SudokuLoader

        return SudokuLoader(repository, options)
    family = options.family or stock_family_of(config)
    if family == GEMMA:
        from playground.engines.gemma.loader import GemmaLoader

        return GemmaLoader(repository, options)
    if family == AUTOREGRESSIVE:
        return StockLoader(repository, options)

    from playground.engines.masked.loader import MaskedLoader

    return MaskedLoader(repository, options)


def _loader_of_a_file(files: "ModelFiles", progress: Progress) -> Loader:
    from playground.engines.gguf.location import locate

    name, options = files.spec.label, files.spec.options
    file = locate(files.repository) if files.spec.is_gguf_file else None
    if file is None or file.architecture in _GGUF_OF_PICTURES:
        from playground.engines.images.single_file import SingleFileLoader

        return SingleFileLoader(files, progress)

    from playground.engines.gguf.checks import check_architecture
    from playground.models.gguf_offer import has_extra, require_extra

    if files.companions:
        raise PlaygroundError(f"{name}: only an image model has several files. Name that first.", "model")
    if file.architecture == GEMMA and options.gemma_runner:
        from playground.engines.gemma.runner import RunnerLoader

        return RunnerLoader(name, file.path, options, file.download)

    check_architecture(name, file.architecture)  # first, so that nobody compiles the extra in vain
    if file.architecture == GEMMA or (file.architecture != "modern-bert" and not has_extra()):
        from playground.engines.gguf_torch_loader import TorchFileLoader

        return TorchFileLoader(files.repository, file, options)

    require_extra()
    from playground.engines.gguf.loaders import FileLoader

    return FileLoader(name, file, options)


def sizes_of(engine: Engine[Any], loader: Loader) -> dict[str, int]:
    """The bytes that a loaded model would take with each quantization that is open to it."""
    spec = loader.files.spec
    sizes = {scheme: loader.bytes_as(scheme) for scheme in loader.quantizations}
    # A checkpoint may run on torch or on llama.cpp, and a loader knows the sizes on its own side alone.
    if others := set(engine.quantizations) - {*sizes, spec.options.quantization}:
        with suppress(PlaygroundError):  # the other side refuses it, so its schemes are not offered
            other = find_loader(spec.with_options(quantization="none" if spec.runs_as_gguf else min(others)))
            sizes |= {scheme: other.bytes_as(scheme) for scheme in other.quantizations}
    offered = {scheme: sizes[scheme] for scheme in engine.quantizations if scheme in sizes}
    return offered | {spec.options.quantization: engine.info.bytes_held}
