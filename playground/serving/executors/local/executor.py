"""The pool and the scheduler as an executor."""

from playground import engines
from playground.engines.base import Request
from playground.engines.description import ModelDescription
from playground.engines.loading.names import HubId, decide
from playground.serving.executors.base import Executor, ModelKey
from playground.serving.executors.local.pool import Pool
from playground.serving.executors.local.scheduler import Scheduler
from playground.serving.jobs import Job
from playground.status import Progress


class LocalExecutor(Executor):
    def __init__(self, budget: int | None = None, cooldown: float = 0, batch: int | None = None) -> None:
        self.pool, self._scheduler = Pool(budget), Scheduler(cooldown, batch)

    def prepare(self, key: ModelKey) -> None:
        """It is only downloaded, since memory goes to the models that are in use."""
        if isinstance(decide(key.location), HubId):
            engines.recognise(key.location, key.options).download()

    def load(self, key: ModelKey, progress: Progress) -> ModelDescription:
        with self.pool.lease(key, progress) as model:
            return model.description

    def loaded(self) -> dict[ModelKey, ModelDescription]:
        return {key: model.description for key, model in self.pool.loaded().items()}

    def run(self, key: ModelKey, request: Request, job: Job, progress: Progress) -> None:
        with self.pool.lease(key, progress) as (engine, description):
            job.meet(description)
            run = engine.begin(request)
            job.trace = run.trace  # the very one that the engine appends to, so no delta is copied
            self._scheduler.drive(job, engine, run)

    def close(self) -> None:
        self._scheduler.close()
        self.pool.close()
