"""What the service asks of the place where runs are stepped."""

import logging
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from playground.engines.base import Engine, Kind, Request
from playground.engines.description import ModelDescription
from playground.engines.loader import Loader
from playground.engines.recognition import load_engine, sizes_of
from playground.models.spec import ModelSpec
from playground.serving.jobs import Job
from playground.status import Progress, format_bytes

if TYPE_CHECKING:
    from playground.models.outlook import Outlook

log = logging.getLogger(__name__)


class ReplicaCount(NamedTuple):
    ready: int
    wanted: int


class Executor(ABC):
    """It takes a request and gives back deltas. Its engines never leave it.

    Specs, requests, descriptions and deltas can all be pickled, so the engines may be in another process.
    Every method but `loaded` may block, and any number of threads may call them at once.
    """

    loads_on_demand = True  # otherwise it runs only the models that were prepared before launch

    @property
    def replicas(self) -> ReplicaCount | None:
        """None where there is one set of engines. It never blocks."""
        return None

    def outlook(self, spec: ModelSpec, kind: Kind, budget: int | None) -> "Outlook":
        """Of a model that is not loaded, on the machine that would hold it."""
        from playground.models.outlook import outlook_of

        return outlook_of(spec, kind, budget)

    @abstractmethod
    def prepare(self, spec: ModelSpec) -> None:
        """Do ahead of time what would hold up the model's first request."""

    @abstractmethod
    def load(self, spec: ModelSpec, progress: Progress) -> ModelDescription: ...

    @abstractmethod
    def loaded(self) -> dict[ModelSpec, ModelDescription]: ...

    @abstractmethod
    def run(self, spec: ModelSpec, request: Request, job: Job, progress: Progress) -> None:
        """Load the model if need be, and return once the run has ended or the job has been cancelled.

        The job meets the model, then gets the run's trace, and is notified as deltas are appended to that.
        """

    @abstractmethod
    def close(self) -> None: ...


class LoadedModel(NamedTuple):
    engine: Engine[Any]
    description: ModelDescription


def load_and_describe(loader: Loader, requantizes: bool = True) -> LoadedModel:
    """`requantizes` says whether other quantizations can be had too."""
    engine = load_engine(loader)
    info = engine.info
    sizes = sizes_of(engine, loader) if requantizes else {info.quantization: info.bytes_held}
    size = format_bytes(info.bytes_held)
    log.info(
        "Loaded %s on %s in %s (%s; step path: %s)",
        info.name,
        info.device,
        info.dtype if info.quantization == "none" else info.quantization,
        size,
        info.step_path,
    )
    description = ModelDescription(info, engine.resolver, sizes, engine.max_batch, engine.can_replay)
    return LoadedModel(engine, description)
