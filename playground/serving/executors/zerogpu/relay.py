"""Has a run stepped in the process that holds the GPU, and copies its frames to the job."""

from collections.abc import Generator, Sequence
from contextlib import closing
from threading import Semaphore
from typing import Any, NamedTuple

import gradio as gr
import spaces

from playground.engines.base import Engine, InspectionRequest, Request
from playground.errors import InternalError, PlaygroundError, presentable
from playground.frames import Delta, FinishReason, Trace
from playground.serving.jobs import Job, NoGpuError
from playground.status import Status
from playground.traces.inspection import Look

_CALLS_AT_ONCE = 4  # each is a process with its own copy of the weights on a GPU
_WAITING, _RUNNING = Status("queued", "Waiting for a GPU"), Status("running", "Generating")


class _Step(NamedTuple):
    deltas: list[Delta]  # a fork may add several frames for one pass
    looks: list[Look]
    finish_reason: FinishReason | None


class _Failure(NamedTuple):
    """Of a raised error, only the name of its class would arrive."""

    error: PlaygroundError


class Relay:
    """Make it before launch, when ZeroGPU looks for the functions that need a GPU."""

    def __init__(self, engines: Sequence[Engine[Any]]) -> None:
        self._engines = list(engines)
        self._places = Semaphore(_CALLS_AT_ONCE)
        self._call = spaces.GPU(self._step_through, duration=lambda index, request, seconds: seconds)

    def drive(self, job: Job, engine: Engine[Any], request: Request, seconds: int) -> None:
        """Block until the run has finished, failed or been cancelled."""
        job.report(_WAITING)
        while not self._places.acquire(timeout=0.1):
            job.report(_WAITING)
        try:
            with closing(self._call(self._engines.index(engine), request, seconds)) as messages:
                for message in messages:
                    _take(message, job, request)
                    if job.cancelled:
                        break
        except gr.Error as error:
            # A worker that fails has had the GPU. All else is ZeroGPU's refusal to lend one.
            kind = InternalError if "worker" in error.title else NoGpuError
            raise kind(f"{error.title}: {error.message!s}") from None
        finally:
            self._places.release()
            if job.trace:
                job.trace.finish_reason = job.trace.finish_reason or "cancelled"

    def _step_through(
        self, index: int, request: Request, seconds: int
    ) -> Generator[Trace | _Step | _Failure, None, None]:
        """This runs in the forked process. What it takes and yields is pickled."""
        engine, looks = self._engines[index], _looks(request)
        try:
            run = engine.begin(request)
            try:
                yield run.trace
                while not run.finished:
                    frames_sent, looks_sent = len(run.trace.frames), len(looks)
                    engine.step([run])
                    deltas = [frame.delta for frame in run.trace.frames[frames_sent:]]
                    yield _Step(deltas, looks[looks_sent:], run.trace.finish_reason)
            finally:
                engine.release(run)
        except Exception as error:
            yield _Failure(presentable(error, "Generating"))


def _take(message: Trace | _Step | _Failure, job: Job, request: Request) -> None:
    if isinstance(message, _Failure):
        raise message.error
    if isinstance(message, Trace):
        job.trace, job.status = message, _RUNNING
    else:
        assert job.trace
        _looks(request).extend(message.looks)
        for delta in message.deltas:
            job.trace.append(delta)
        job.trace.finish_reason = message.finish_reason
    job.notify()


def _looks(request: Request) -> list[Look]:
    return request.inspection.looks if isinstance(request, InspectionRequest) else []
