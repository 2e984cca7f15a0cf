"""A run in another process: the messages that it sends, and how they reach the job."""

from collections.abc import Generator
from typing import Any, NamedTuple

from playground.engines.base import Engine, InspectionRequest, Request
from playground.errors import PlaygroundError, presentable
from playground.frames import Delta, FinishReason
from playground.serving.jobs import Job
from playground.status import Status
from playground.traces.inspection import Look
from playground.traces.trace import Trace


class StepResult(NamedTuple):
    deltas: list[Delta]  # a fork may add several frames for one pass
    looks: list[Look]
    finish_reason: FinishReason | None


class Failure(NamedTuple):
    """An error travels as a message, since of a raised one only the name of its class might arrive."""

    error: PlaygroundError


RunEvent = Trace | StepResult | Failure


def step_through(engine: Engine[Any], request: Request) -> Generator[RunEvent, None, None]:
    """Call this where the engine is. It yields the trace as it starts, and then each step."""
    looks = looks_of(request)
    try:
        run = engine.begin(request)
        try:
            yield run.trace
            while not run.finished:
                frames_sent, looks_sent = len(run.trace.frames), len(looks)
                engine.step([run])
                deltas = [frame.delta for frame in run.trace.frames[frames_sent:]]
                yield StepResult(deltas, looks[looks_sent:], run.trace.finish_reason)
        finally:
            engine.release(run)
    except Exception as error:
        yield Failure(presentable(error, "Generating"))


def deliver(messages: Generator[RunEvent, None, None], request: Request, job: Job) -> None:
    """Call this where the job is. It closes the messages once the job is cancelled."""
    try:
        for message in messages:
            _take(message, request, job)
            if job.cancelled:
                break
    finally:
        if job.trace:
            job.trace.finish_reason = job.trace.finish_reason or "cancelled"
        messages.close()


def _take(message: RunEvent, request: Request, job: Job) -> None:
    if isinstance(message, Failure):
        raise message.error
    if isinstance(message, Trace):
        job.trace, job.status = message, Status("running", "Generating")
    else:
        assert job.trace
        looks_of(request).extend(message.looks)
        for delta in message.deltas:
            job.trace.append(delta)
        job.trace.finish_reason = message.finish_reason
    job.notify()


def looks_of(request: Request) -> list[Look]:
    return request.inspection.looks if isinstance(request, InspectionRequest) else []
