"""Runs a sweep through a service: the server's own, or one that a sweep from Python makes for itself."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, suppress
from typing import NamedTuple

from playground.errors import PlaygroundError, QueueFullError, presentable
from playground.lab.sweep.first_release import proven_key
from playground.lab.sweep.keys import Circumstances
from playground.lab.sweep.plan import Trial, Weights
from playground.lab.sweep.results import Sweep
from playground.models.files import find_files
from playground.models.spec import ModelSpec
from playground.serving.jobs import Job, watch
from playground.serving.registry import Admitted
from playground.serving.service import Service, ShuttingDownError

_POLL_SECONDS = 0.2
_BATCHES_AHEAD = 2  # for each replica, so that none waits while results travel

Steps = Generator[list[Job] | None, None, None]  # the jobs to wait for, or None to go on at once


class Venue(NamedTuple):
    """Where a sweep runs."""

    admit: Callable[[Weights], Admitted]
    open_service: Callable[[], AbstractContextManager[Service]]  # once for each model
    is_shared: bool  # then it has one request for each replica at a time, so that others get their turn
    batch: int | None = None


class SweepRunner:
    """Use `run` from a plain thread, or `updates` on an event loop."""

    def __init__(self, sweep: Sweep, venue: Venue, groups: dict[Weights, list[Trial]]) -> None:
        self.sweep, self._venue, self._groups = sweep, venue, groups
        self._going: dict[Job, Trial] = {}
        self._begun = self._cancelled = False

    def cancel(self) -> None:
        """End the sweep after the step in progress."""
        self._cancelled = True
        for job in list(self._going):
            job.cancel()

    def run(self, report: Callable[[Sweep], object]) -> None:
        """Ctrl-C ends it, and keeps what is finished."""
        reported = None
        with suppress(KeyboardInterrupt), closing(self._steps()) as steps:
            for jobs in steps:
                if self.sweep.status != reported:
                    reported = self.sweep.status
                    report(self.sweep)
                if jobs:
                    jobs[0].ends_within(_POLL_SECONDS)
        self.sweep.end()
        report(self.sweep)

    async def updates(self) -> AsyncGenerator[Sweep, None]:
        """The sweep, whenever it may have changed, and last when it has ended. Closing this stops it."""
        steps: Iterator[list[Job] | None] = self._steps()
        try:
            # On a thread, since grading and storing a run would stall the event loop.
            while (jobs := await asyncio.to_thread(next, steps, False)) is not False:
                yield self.sweep
                if isinstance(jobs, list):
                    await _wait_briefly_for_one(jobs)
        finally:
            self.cancel()
            self.sweep.end()
        yield self.sweep

    def _steps(self) -> Steps:
        """It never blocks on a job, but yields instead."""
        for weights, trials in self._groups.items():
            if self._cancelled:
                return
            self.sweep.announce(trials[0], f"Loading {weights.model or 'the default model'}")
            yield None
            try:
                model = self._venue.admit(weights)
                if self._all_are_stored(model, trials):
                    continue
                opening = self._venue.open_service()
            except Exception as error:
                self._fail_all(trials, presentable(error, "Loading the model"))
                continue
            with opening as service:
                yield from self._load_and_run(service, model, trials)

    def _all_are_stored(self, model: Admitted, trials: list[Trial]) -> bool:
        """Take what the store has for the files as they are now, which may save the load."""
        if isinstance(model, ModelSpec) and not self._venue.is_shared and not self.sweep.store.is_empty():
            with suppress(PlaygroundError):  # the load explains it
                files = find_files(model)
                self._resume(trials, Circumstances.of_files(files, self.sweep.plan))
                for trial in trials:
                    if not trial.ended and (key := proven_key(self.sweep.store, trial, files)):
                        trial.stored_as = key
                        self.sweep.resume(trial)
        return all(trial.ended for trial in trials)

    def _load_and_run(self, service: Service, model: Admitted, trials: list[Trial]) -> Steps:
        load = service.load(model, self.sweep.plan.kind)
        self._going = {load: trials[0]}
        try:
            while not (load.ends_within(0) or self._cancelled):
                self.sweep.announce(trials[0], load.status.message)
                yield [load]
        finally:
            load.cancel_with_download(for_everyone=False)
            self._going = {}
        if load.error:
            self._fail_all(trials, load.error)
        elif load.spec and load.model:
            self._resume(trials, Circumstances.of_loaded(load.spec, load.model.info, self.sweep.plan))
            batch = min(self._venue.batch or load.model.max_batch, load.model.max_batch)
            ahead = 1 if self._venue.is_shared else batch * _BATCHES_AHEAD
            yield from self._run_all(service, load.spec, deque(t for t in trials if not t.ended), ahead)

    def _run_all(self, service: Service, spec: ModelSpec, waiting: deque[Trial], ahead: int) -> Steps:
        while (waiting or self._going) and not self._cancelled:
            self._submit(service, spec, waiting, service.places * ahead)
            if not self._going:
                if waiting:
                    self.sweep.announce(waiting[0], "Waiting for room in the queue")
                    yield []
                continue
            oldest, trial = next(iter(self._going.items()))
            self.sweep.announce(trial, oldest.status.message if self._is_held_up(oldest) else "")
            ended = next((job for job in self._going if job.done or job.overdue), None)
            yield None if ended else list(self._going)
            if ended:
                self._settle(ended, self._going.pop(ended))

    def _is_held_up(self, job: Job) -> bool:
        return self._venue.is_shared and job.status.stage != "running"

    def _submit(self, service: Service, spec: ModelSpec, waiting: deque[Trial], most: int) -> None:
        try:
            while waiting and len(self._going) < most:
                [job] = service.submit(spec, [waiting[0].request])
                self._going[job], self._begun = waiting.popleft(), True
        except QueueFullError:
            if not self._begun:  # such a sweep is turned away like any request
                raise
        except ShuttingDownError:
            self._cancelled = True
        if self._cancelled:  # which another thread may have set meanwhile
            self.cancel()

    def _settle(self, job: Job, trial: Trial) -> None:
        if error := job.error or job.overdue:
            self.sweep.fail(trial, str(error))
        elif job.trace and job.trace.finish_reason in ("stop", "length"):
            self.sweep.record(trial, job.trace, job.seconds or job.trace.frames[-1].elapsed)
        else:
            self.cancel()

    def _resume(self, trials: list[Trial], circumstances: Circumstances) -> None:
        for trial in trials:
            if not trial.ended:
                trial.stored_as = circumstances.key_of(trial)
                self.sweep.resume(trial)

    def _fail_all(self, trials: list[Trial], error: PlaygroundError) -> None:
        for trial in trials:
            if not trial.ended:
                self.sweep.fail(trial, str(error))


async def _wait_briefly_for_one(jobs: list[Job]) -> None:
    if not jobs:
        await asyncio.sleep(_POLL_SECONDS)
        return
    with suppress(PlaygroundError, TimeoutError):  # a job keeps its error
        async with asyncio.timeout(_POLL_SECONDS), aclosing(watch(jobs)) as changes:
            async for _ in changes:
                if any(job.done for job in jobs):
                    return
