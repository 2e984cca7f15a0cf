"""Sets a sweep up to run: on a server for one of its callers, or from Python with one model at a time."""

from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import cache
from typing import Any

from playground.engines.base import KINDS, Kind
from playground.lab.sweep.plan import SweepPlan, Weights, kind_from_files
from playground.lab.sweep.results import Sweep
from playground.lab.sweep.runner import SweepRunner, Venue
from playground.loading import choose_default
from playground.models.spec import ModelSpec
from playground.serving.backend import Backend
from playground.serving.options import ServeOptions
from playground.serving.registry import Caller, ModelChoice
from playground.serving.service import Service
from playground.settings.images import PICTURES, with_picture_paths
from playground.settings.loading import Edition, LoadOptions
from playground.settings.replicas import ReplicaOptions

# A server is shared, and its sweeps end with the caller's connection.
MAX_RUNS: dict[Kind, int] = {"text": 1000, "image": 200}
# These change what a pass costs, so a sweep over one of them is about time, and each run has its own.
_TIMED = {"cache", "preset", "model", "quantization"}


def on_the_server(backend: Backend, caller: Caller, plan: SweepPlan, edition: Edition) -> SweepRunner:
    """A model that the caller may not use refuses the whole sweep. What is loaded already goes first."""
    choices = {weights: ModelChoice(*weights, plan.kind, edition) for weights in plan.by_weights()}
    admitted = {weights: backend.registry.admit(caller, choice) for weights, choice in choices.items()}
    loaded = [weights for weights, choice in choices.items() if backend.describe(caller, choice)]
    venue = Venue(admitted.__getitem__, lambda: nullcontext(backend.service), is_shared=True)
    return SweepRunner(Sweep(plan), venue, plan.by_weights(loaded))


def kind_on_the_server(backend: Backend, caller: Caller, model: str) -> Kind | None:
    """The files of a model are looked at only if the caller may name it."""
    served = next((kind for kind in KINDS if backend.registry.find_served(model, kind)), None)
    return served or (kind_from_files(model) if backend.registry.allows_any(caller) else None)


def on_its_own(
    sweep: Sweep, options: LoadOptions, replicas: ReplicaOptions, batch: int | None
) -> SweepRunner:
    plan = sweep.plan

    @cache
    def default_model() -> str:
        """One for the whole sweep, whatever else would fit with fewer bits."""
        fixed = {"quantization": plan.fixed.get("quantization", "none")}
        return choose_default(plan.kind, options.model_copy(update=fixed)).name

    def admit(weights: Weights) -> ModelSpec:
        spec = ModelSpec.parse(weights.model or default_model(), options)
        return spec.with_options(quantization=weights.quantization or "none")

    if batch is None and _TIMED & plan.varied:
        batch = 1
    # A sweep takes nothing from a server's variables and `.env`, which only the constructor reads.
    served = ServeOptions.model_construct(**dict(options), **dict(replicas), max_queue=sweep.total)
    venue = Venue(admit, lambda: closing(Service.for_a_sweep(served, batch)), is_shared=False, batch=batch)
    return SweepRunner(sweep, venue, plan.by_weights())


def open_pictures(settings: Mapping[str, Any]) -> dict[str, Any]:
    """They are read once, before the load."""
    opened = with_picture_paths(settings)
    for name in PICTURES:
        if opened.get(name) is not None:
            from playground.traces.image_files import open_picture

            opened[name] = open_picture(opened[name], name)
    return opened
