"""What the service asks of the place where runs are stepped."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from playground import engines
from playground.engines.base import Engine, Kind, Loader, Request
from playground.engines.description import ModelDescription
from playground.serving.jobs import Job
from playground.settings.loading import LoadOptions
from playground.status import Progress, format_bytes

if TYPE_CHECKING:
    from playground.engines.loading.outlook import Outlook

log = logging.getLogger(__name__)


class ModelKey(NamedTuple):
    location: str  # a hub id or a path
    options: LoadOptions
    name: str  # in traces and messages and on the page, where a path may have to be hidden


class ReplicaCount(NamedTuple):
    ready: int
    wanted: int


class Executor(ABC):
    """It takes a request and gives back deltas. Its engines never leave it.

    Keys, requests, descriptions and deltas can all be pickled, so the engines may be in another process.
    Every method but `loaded` may block, and any number of threads may call them at once.
    """

    loads_on_demand = True  # otherwise it runs only the models that were prepared before launch

    @property
    def replicas(self) -> ReplicaCount | None:
        """None where there is one set of engines. It never blocks."""
        return None

    def outlook(self, key: ModelKey, kind: Kind, budget: int | None) -> "Outlook":
        """Of a model that is not loaded, on the machine that would hold it."""
        from playground.engines.loading.outlook import outlook_of

        return outlook_of(key.location, kind, key.options, budget)

    @abstractmethod
    def prepare(self, key: ModelKey) -> None:
        """Do ahead of time what would hold up the model's first request."""

    @abstractmethod
    def load(self, key: ModelKey, progress: Progress) -> ModelDescription: ...

    @abstractmethod
    def loaded(self) -> dict[ModelKey, ModelDescription]: ...

    @abstractmethod
    def run(self, key: ModelKey, request: Request, job: Job, progress: Progress) -> None:
        """Load the model if need be, and return once the run has ended or the job has been cancelled.

        The job meets the model, then gets the run's trace, and is notified as deltas are appended to that.
        """

    @abstractmethod
    def close(self) -> None: ...


class LoadedModel(NamedTuple):
    engine: Engine[Any]
    description: ModelDescription


def load_as(key: ModelKey, loader: Loader, requantizes: bool = True) -> LoadedModel:
    """The engine under the key's name. `requantizes` says whether other quantizations can be had too."""
    engine = loader.load()
    info = engine.info = replace(engine.info, name=key.name)
    sizes = (
        engines.sizes_of(engine, loader, key.options) if requantizes else {info.quantization: info.bytes_held}
    )
    size = format_bytes(info.bytes_held)
    log.info(
        "Loaded %s on %s in %s (%s; step path: %s)",
        key.location,
        info.device,
        info.dtype if info.quantization == "none" else info.quantization,
        size,
        info.step_path,
    )
    description = ModelDescription(info, engine.resolver, sizes, engine.max_batch, engine.can_replay)
    return LoadedModel(engine, description)
