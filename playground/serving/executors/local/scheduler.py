"""The one thread that steps the models: admit, step, publish, retire."""

from bisect import insort
from concurrent.futures import Future
from dataclasses import dataclass, field
from math import inf
from threading import Condition, Thread
from time import perf_counter
from typing import Any

from playground.engines.base import Engine, Run
from playground.errors import OutOfMemoryError, PlaygroundError, SomeRunsFailedError, presentable
from playground.serving.jobs import Job
from playground.status import Status

_RUNNING = Status("running", "Generating")
_COOLING = Status("queued", "Waiting for the device to cool down")
_REST_POLL = 0.05  # seconds; a resting scheduler still has to notice cancellations


@dataclass(eq=False)
class _ScheduledRun:
    job: Job
    run: Run
    begun: bool = False
    error: PlaygroundError | None = None
    retired: Future[None] = field(default_factory=Future)


@dataclass
class _Lane:
    """The runs of one engine, oldest first, and the time that it has had."""

    spent: float
    entries: list[_ScheduledRun] = field(default_factory=list)


class Scheduler:
    """With a cooldown, no run begins after one has ended, until the others end and the device rests."""

    def __init__(self, cooldown: float = 0, batch: int | None = None) -> None:
        self._cooldown, self._batch = cooldown, batch
        self._rest_ends = 0.0  # infinite while a rest is due and has not begun
        self._lanes: dict[Engine[Any], _Lane] = {}
        self._changed = Condition()
        self._closed = False
        self._thread = Thread(target=self._loop, name="scheduler", daemon=True)
        self._thread.start()

    def drive(self, job: Job, engine: Engine[Any], run: Run) -> None:
        """Have the run stepped, and block until it has finished, failed or been cancelled."""
        entry = _ScheduledRun(job, run)
        with self._changed:
            if self._closed:
                engine.release(run)
                return
            least = min((lane.spent for lane in self._lanes.values()), default=0.0)
            lane = self._lanes.setdefault(engine, _Lane(least))
            insort(lane.entries, entry, key=lambda entry: entry.job.number)
            self._show_places(engine)
            self._changed.notify()
        job.notify()
        entry.retired.result()
        if entry.error:
            raise entry.error

    def close(self) -> None:
        """Cancel every run, and wait for the step in progress."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _loop(self) -> None:
        while turn := self._next_turn():
            self._step(*turn)
            del turn  # an idle scheduler keeps no run alive

    def _next_turn(self) -> tuple[Engine[Any], list[_ScheduledRun]] | None:
        """The engine that has had the least time, so that slow steps cannot starve quick ones."""
        with self._changed:
            self._retire()
            while not (batches := self._batches()):
                if self._closed and not self._lanes:
                    return None
                self._changed.wait(_REST_POLL if self._lanes else None)
                self._retire()
            engine = min(batches, key=lambda engine: self._lanes[engine].spent)
            for entry in batches[engine]:
                entry.begun, entry.job.status = True, _RUNNING
            return engine, batches[engine]

    def _batches(self) -> dict[Engine[Any], list[_ScheduledRun]]:
        """What each engine could step now."""
        entries = [entry for lane in self._lanes.values() for entry in lane.entries]
        if self._rest_ends == inf and not any(entry.begun for entry in entries):
            self._rest_ends = perf_counter() + self._cooldown
        if perf_counter() < self._rest_ends:
            for entry in entries:
                entry.job.status = entry.job.status if entry.begun else _COOLING
            admitted = {e: [x for x in lane.entries if x.begun] for e, lane in self._lanes.items()}
        else:
            admitted = {engine: lane.entries for engine, lane in self._lanes.items()}
        return {engine: batch[: self._places(engine)] for engine, batch in admitted.items() if batch}

    def _places(self, engine: Engine[Any]) -> int:
        return min(self._batch or engine.max_batch, engine.max_batch)

    def _step(self, engine: Engine[Any], batch: list[_ScheduledRun]) -> None:
        began = perf_counter()
        _attempt(engine, batch)
        if isinstance(batch[0].error, OutOfMemoryError) and batch[1:]:
            for entry in batch:  # one by one, so that only the request that is too large fails
                _attempt(engine, [entry])
        seconds = perf_counter() - began
        self._lanes[engine].spent += seconds
        for entry in batch:
            entry.job.seconds += seconds / len(batch)
            entry.job.notify()

    def _retire(self) -> None:
        for engine, lane in list(self._lanes.items()):
            ended = [e for e in lane.entries if e.run.finished or e.error or e.job.cancelled or self._closed]
            for entry in ended:
                lane.entries.remove(entry)
                try:
                    engine.release(entry.run)
                except Exception as error:
                    entry.error = entry.error or presentable(error, "Ending a run")
                if entry.begun and self._cooldown:
                    self._rest_ends = inf
                entry.retired.set_result(None)
            if not lane.entries:
                del self._lanes[engine]
            elif ended:
                self._show_places(engine)

    def _show_places(self, engine: Engine[Any]) -> None:
        for place, entry in enumerate(self._lanes[engine].entries, 1 - self._places(engine)):
            entry.job.status = (
                Status("queued", f"Waiting in the queue, place {place}") if place > 0 else _RUNNING
            )


def _attempt(engine: Engine[Any], batch: list[_ScheduledRun]) -> None:
    errors: list[PlaygroundError | None] = [None] * len(batch)
    try:
        engine.step([entry.run for entry in batch])
    except SomeRunsFailedError as failure:
        errors = [error and presentable(error, "Generating") for error in failure.errors]
    except Exception as error:
        errors = [presentable(error, "Generating")] * len(batch)
    for entry, own in zip(batch, errors, strict=True):
        entry.error = own
