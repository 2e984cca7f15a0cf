"""The executor that a server's options ask for. Only that one is imported."""

from playground.errors import PlaygroundError
from playground.serving import space
from playground.serving.executors.base import Executor
from playground.serving.executors.local.executor import LocalExecutor
from playground.serving.options import ServeOptions


def executor_for(options: ServeOptions) -> Executor:
    if options.uses_ray:
        return _on_replicas(options)
    if not space.on_zero_gpu():
        return LocalExecutor(options.memory_budget, options.cooldown)

    from playground.serving.executors.zerogpu import ZeroGpuExecutor

    return ZeroGpuExecutor(options)


def executor_for_a_sweep(options: ServeOptions, batch: int | None) -> Executor:
    return _on_replicas(options, batch, watched=False) if options.uses_ray else LocalExecutor(batch=batch)


def _on_replicas(options: ServeOptions, batch: int | None = None, watched: bool = True) -> Executor:
    if space.on_zero_gpu():
        message = "ZeroGPU lends one card for each run. Leave replicas and ray_address out."
        raise PlaygroundError(message, "replicas")
    if ":" in options.device:
        cure = "Leave device out, and choose the cards with CUDA_VISIBLE_DEVICES"
        message = f"Ray gives each replica its card; got device {options.device:.80}. {cure}."
        raise PlaygroundError(message, "device")

    from playground.serving.executors.replicas.executor import ReplicaExecutor

    return ReplicaExecutor(options, batch, watched)
