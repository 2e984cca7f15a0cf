"""What a replica tells the server about a run."""

from typing import NamedTuple

from playground.engines.base import Request
from playground.errors import presentable
from playground.serving.executors import relay
from playground.serving.jobs import Job
from playground.status import Status
from playground.traces.trace import Trace


class Update(NamedTuple):
    status: Status
    messages: list[relay.RunEvent]
    seconds: float  # the run's share of the steps so far
    is_last: bool


class UpdateCollector:
    """Reads a job while the scheduler's thread adds to it."""

    def __init__(self, job: Job, request: Request) -> None:
        self._job, self._looks = job, relay.looks_of(request)
        self._status = job.status
        self._frames_sent = self._looks_sent = 0

    def take(self) -> Update | None:
        """What has happened since the last one, if anything has."""
        job, ended, status = self._job, self._job.done, self._job.status
        messages = self._messages(job.trace, ended) if job.trace else []
        if ended and job.error:
            messages.append(relay.Failure(presentable(job.error, "")))
        if not (messages or ended or status != self._status):
            return None
        self._status = status
        return Update(status, messages, job.seconds, ended)

    def _messages(self, trace: Trace, ended: bool) -> list[relay.RunEvent]:
        messages: list[relay.RunEvent] = []
        if not self._frames_sent:
            messages.append(_start_of(trace))
            self._frames_sent = 1
        deltas = [frame.delta for frame in trace.frames[self._frames_sent :]]
        looks = self._looks[self._looks_sent :]
        self._frames_sent += len(deltas)
        self._looks_sent += len(looks)
        if ended:
            messages.append(relay.StepResult(deltas, looks, trace.finish_reason))
        elif deltas or looks:
            messages.append(relay.StepResult(deltas, looks, deltas[-1].finish_reason if deltas else None))
        return messages


def _start_of(trace: Trace) -> Trace:
    start = Trace(trace.model, trace.prompt, trace.settings, trace.prompt_tokens, [trace.frames[0].delta])
    start.made_with = trace.made_with
    return start
