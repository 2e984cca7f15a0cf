"""GGUF files, on llama.cpp. Importing this package needs neither torch nor the extra."""

from playground.engines.base import Loader
from playground.engines.loading.gguf_offer import require_extra
from playground.settings.loading import LoadOptions
from playground.status import Progress


def gguf_loader(name: str, options: LoadOptions, progress: Progress) -> Loader:
    """The plan for a GGUF file, or for a checkpoint that is wanted as one."""
    if not name.lower().endswith(".gguf"):
        require_extra()
        from playground.engines.gguf.loaders import ConversionLoader

        return ConversionLoader(name, options, progress)

    from playground.engines.gguf.location import locate

    file = locate(name, progress)
    if file.architecture == "diffusion-gemma":
        from playground.engines.gemma.runner import runner_loader

        return runner_loader(name, file.path, options, file.download)

    from playground.engines.gguf.checks import check_architecture

    check_architecture(name, file.architecture)  # first, so that nobody compiles the extra in vain
    require_extra()
    from playground.engines.gguf.loaders import FileLoader

    return FileLoader(name, file, options)
