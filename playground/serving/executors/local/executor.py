"""The pool and the scheduler as an executor."""

from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.engines.recognition import find_loader
from playground.models.spec import ModelSpec
from playground.serving.executors.base import Executor
from playground.serving.executors.local.pool import Pool
from playground.serving.executors.local.scheduler import Scheduler
from playground.serving.jobs import Job
from playground.status import Progress


class LocalExecutor(Executor):
    def __init__(self, budget: int | None = None, cooldown: float = 0, batch: int | None = None) -> None:
        self.pool, self._scheduler = Pool(budget), Scheduler(cooldown, batch)

    def prepare(self, spec: ModelSpec) -> None:
        """It is only downloaded, since memory goes to the models that are in use."""
        if not spec.source.is_local:
            find_loader(spec).download()

    def load(self, spec: ModelSpec, progress: Progress) -> ModelDescription:
        self.pool.unload_if_changed(spec)
        with self.pool.lease(spec, progress) as model:
            return model.description

    def loaded(self) -> dict[ModelSpec, ModelDescription]:
        return {spec: model.description for spec, model in self.pool.loaded().items()}

    def run(self, spec: ModelSpec, request: Request, job: Job, progress: Progress) -> None:
        with self.pool.lease(spec, progress) as (engine, description):
            job.meet(description)
            run = engine.begin(request)
            job.trace = run.trace  # the very one that the engine appends to, so no delta is copied
            self._scheduler.drive(job, engine, run)

    def close(self) -> None:
        self._scheduler.close()
        self.pool.close()
