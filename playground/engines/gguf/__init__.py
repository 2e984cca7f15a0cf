"""GGUF files, on llama.cpp. Importing this package needs neither torch nor the extra."""

from playground.engines.base import Plan
from playground.engines.gguf.offer import require_extra
from playground.settings.loading import LoadOptions
from playground.status import Progress


def plan_gguf(name: str, options: LoadOptions, progress: Progress) -> Plan:
    """The plan for a GGUF file, or for a checkpoint that is wanted as one."""
    if not name.lower().endswith(".gguf"):
        require_extra()
        from playground.engines.gguf.loaders import ConversionPlan

        return ConversionPlan(name, options, progress)

    from playground.engines.gguf.location import locate

    file = locate(name, progress)
    if file.architecture == "diffusion-gemma":
        from playground.engines.gemma.runner import plan_runner

        return plan_runner(name, file.path, options, file.download)

    from playground.engines.gguf.checks import check_architecture

    check_architecture(name, file.architecture)  # first, so that nobody compiles the extra in vain
    require_extra()
    from playground.engines.gguf.loaders import FilePlan

    return FilePlan(name, file, options)
