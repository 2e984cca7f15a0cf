"""Runs a sweep in this process, with one model in memory at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from playground import catalog
from playground.engines.base import Engine
from playground.errors import presentable
from playground.lab.sweep.plan import Trial
from playground.lab.sweep.results import Sweep
from playground.settings.images import PICTURES, with_picture_paths
from playground.settings.loading import LoadOptions

Report = Callable[[Sweep], object]


def run_here(sweep: Sweep, options: LoadOptions, report: Report) -> None:
    @cache
    def default_model() -> str:
        """One for the whole sweep, whatever else would fit with fewer bits."""
        fetch = catalog.fetch_image_default if sweep.plan.kind == "image" else catalog.fetch_default
        return fetch(
            options.model_copy(update={"quantization": sweep.plan.fixed.get("quantization", "none")})
        ).name

    with suppress(KeyboardInterrupt):
        for (model, quantization), trials in sweep.plan.by_weights().items():
            sweep.announce(trials[0], f"Loading {model or 'the default model'}")
            report(sweep)
            holding = options.model_dump() | {"quantization": quantization or "none"}
            try:
                engine = catalog.load(model or default_model(), **holding)
            except Exception as error:
                message = str(presentable(error, "Loading the model"))
                for trial in trials:
                    trial.error = message
                continue
            with engine:
                for trial in trials:
                    sweep.announce(trial)
                    report(sweep)
                    _run(sweep, engine, trial)
    sweep.end()
    report(sweep)


def _run(sweep: Sweep, engine: Engine[Any], trial: Trial) -> None:
    try:
        engine.info.check_makes(trial.request.kind)
        trace = engine.complete(trial.request)
    except Exception as error:
        trial.error = str(presentable(error, "The run"))
    else:
        sweep.record(trial, trace)


def open_pictures(settings: Mapping[str, Any]) -> dict[str, Any]:
    """They are read once, before the load."""
    opened = with_picture_paths(settings)
    for name in PICTURES:
        if opened.get(name) is not None:
            from playground.traces.image_files import open_picture

            opened[name] = open_picture(opened[name], name)
    return opened


@contextmanager
def progress_bar(shown: bool) -> Iterator[Report]:
    console = Console(stderr=True)
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    hidden = not (shown and (console.is_terminal or console.is_jupyter))
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Starting")
        yield lambda sweep: bar.update(
            task, description=sweep.status, completed=sweep.done, total=sweep.total
        )
