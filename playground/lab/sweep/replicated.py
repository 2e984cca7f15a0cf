"""One of a sweep's models, on replicas."""

from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any

from playground.lab.sweep.plan import Trial
from playground.lab.sweep.results import Sweep
from playground.serving.jobs import Job
from playground.serving.options import ServeOptions
from playground.serving.service import Service

_BATCHES_AHEAD = 2  # for each replica, so that none waits while results travel


class ReplicatedModel:
    def __init__(self, sweep: Sweep, name: str, options: Mapping[str, Any], batch: int | None) -> None:
        # A sweep takes nothing from a server's variables and `.env`, which only the constructor reads.
        served = ServeOptions.model_construct(**options, model=[name], max_queue=sweep.total)
        self._sweep, self._name, self._service = sweep, name, Service.for_a_sweep(served, batch)
        try:
            loading = self._service.load(name, kind=sweep.plan.kind)
            loading.wait()
        except BaseException:
            self.close()
            raise
        assert loading.model
        self._batch = min(batch or loading.model.max_batch, loading.model.max_batch)

    def run(self, trials: list[Trial], report: Callable[[Sweep], object]) -> None:
        sweep, service = self._sweep, self._service
        ended: SimpleQueue[Job] = SimpleQueue()
        service.on_finish.append(ended.put)
        waiting, going = iter(trials), dict[Job, Trial]()
        for _ in trials:
            room = service.places * self._batch * _BATCHES_AHEAD
            while len(going) < room and (trial := next(waiting, None)):
                going[service.submit(trial.request, self._name)] = trial
            sweep.announce(next(iter(going.values())))
            report(sweep)
            job = ended.get()
            if job.error:
                sweep.fail(going.pop(job), str(job.error))
            else:
                assert job.trace
                sweep.record(going.pop(job), job.trace, job.seconds)

    def close(self) -> None:
        self._service.close()
