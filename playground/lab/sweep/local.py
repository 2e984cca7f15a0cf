"""Runs a sweep without a server, in this process or on replicas, with one model in memory at a time."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from playground import catalog
from playground.engines.batch import run_together
from playground.errors import presentable
from playground.lab.sweep.plan import Trial, digest
from playground.lab.sweep.replicated import ReplicatedModel
from playground.lab.sweep.results import Sweep
from playground.settings.images import PICTURES, with_picture_paths
from playground.settings.loading import LoadOptions
from playground.settings.replicas import ReplicaOptions

Report = Callable[[Sweep], object]

# These change what a pass costs, so a sweep over one of them is about time, and each run has its own.
_TIMED = {"cache", "preset", "model", "quantization"}


def run_here(
    sweep: Sweep, options: LoadOptions, replicas: ReplicaOptions, report: Report, batch: int | None
) -> None:
    @cache
    def default_model() -> str:
        """One for the whole sweep, whatever else would fit with fewer bits."""
        fetch = catalog.fetch_image_default if sweep.plan.kind == "image" else catalog.fetch_default
        return fetch(
            options.model_copy(update={"quantization": sweep.plan.fixed.get("quantization", "none")})
        ).name

    if batch is None and _TIMED & {axis.name for axis in sweep.plan.axes}:
        batch = 1
    with suppress(KeyboardInterrupt):
        for (model, quantization), trials in sweep.plan.by_weights().items():
            sweep.announce(trials[0], f"Loading {model or 'the default model'}")
            report(sweep)
            holding = options.model_dump() | {"quantization": quantization or "none"}
            try:
                name = model or default_model()
                if not (left := _resume(sweep, trials, _circumstances(sweep, name, holding))):
                    continue
                loaded = (
                    ReplicatedModel(sweep, name, holding | dict(replicas), batch)
                    if replicas.uses_ray
                    else _LocalModel(sweep, name, holding, batch)
                )
            except Exception as error:
                message = str(presentable(error, "Loading the model"))
                for trial in trials:
                    if not trial.ended:
                        sweep.fail(trial, message)
                continue
            with closing(loaded):
                loaded.run(left, report)
    sweep.end()
    report(sweep)


def _circumstances(sweep: Sweep, model: str, holding: Mapping[str, Any]) -> str:
    """What decides a run beside its request. A checkpoint that was trained further is another model."""
    paths = [Path(name) for name in (model, *(adapter.split(":")[0] for adapter in holding["adapter"]))]
    files = sorted(file for path in paths for file in (path, *path.glob("*"), *path.glob("*/*")))
    weights = (file for file in files if file.suffix in (".safetensors", ".bin", ".gguf") and file.exists())
    pictures = (sweep.plan.fixed.get(name) for name in PICTURES)
    return digest(
        model,
        holding,
        [file.stat().st_mtime_ns for file in weights],
        [picture.tobytes() if hasattr(picture, "tobytes") else picture for picture in filter(None, pictures)],
    )


def _resume(sweep: Sweep, trials: list[Trial], circumstances: str) -> list[Trial]:
    """Returns those that the store lacks."""
    for trial in trials:
        trial.key = digest(trial.key, circumstances)
        sweep.resume(trial)
    return [trial for trial in trials if not trial.ended]


class _LocalModel:
    def __init__(self, sweep: Sweep, name: str, options: Mapping[str, Any], batch: int | None) -> None:
        self._sweep, self._engine = sweep, catalog.load(name, **options)
        self._batch = min(batch or self._engine.max_batch, self._engine.max_batch)

    def run(self, trials: list[Trial], report: Report) -> None:
        sweep, beginnings = self._sweep, (partial(self._begin, trial) for trial in trials)
        with closing(run_together(self._engine, beginnings, self._batch)) as members:
            for trial in trials:
                sweep.announce(trial)
                report(sweep)
                member = next(members)
                if member.error:
                    sweep.fail(trial, str(presentable(member.error, "The run")))
                else:
                    sweep.record(trial, member.run.trace, member.seconds)

    def close(self) -> None:
        self._engine.close()

    def _begin(self, trial: Trial) -> Any:
        self._engine.info.check_makes(trial.request.kind)
        return self._engine.begin(trial.request)


def open_pictures(settings: Mapping[str, Any]) -> dict[str, Any]:
    """They are read once, before the load."""
    opened = with_picture_paths(settings)
    for name in PICTURES:
        if opened.get(name) is not None:
            from playground.traces.image_files import open_picture

            opened[name] = open_picture(opened[name], name)
    return opened
