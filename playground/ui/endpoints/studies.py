"""The endpoints that study a finished text. Each streams what it has found so far."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import gradio as gr

from playground.engines.base import AlternativesRequest, InfluenceRequest, ReviewRequest, StudyRequest
from playground.serving.backend import Backend
from playground.serving.registry import ModelChoice
from playground.serving.service import ShuttingDownError
from playground.ui.endpoints.arguments import described_as, errors_for_the_client
from playground.ui.visitors import caller

_BATCH_SECONDS = 0.25

_Call = tuple[StudyRequest, ModelChoice]


def add_study_endpoints(backend: Backend) -> None:
    for read, item in ((review, dict[str, Any]), (alternatives, str), (influence, dict[str, Any])):
        gr.api(_streaming(backend, read, list[item]), api_name=read.__name__)  # type: ignore[valid-type]


def review(text: str, model: str | None = None, quantization: str | None = None) -> _Call:
    """For each word: text, start, end, surprise in nats, and suggestions with their probabilities."""
    return ReviewRequest(prompt=text), ModelChoice(model, quantization)


def alternatives(
    text: str, start: int, end: int, n: int = 3, model: str | None = None, quantization: str | None = None
) -> _Call:
    """Other texts that could stand for the characters from start to end, the best first."""
    return AlternativesRequest(prompt=text, start=start, end=end, count=n), ModelChoice(model, quantization)


def influence(
    prompt: str, answer: str, raw: bool = False, model: str | None = None, quantization: str | None = None
) -> _Call:
    """For each word of the prompt: text, start, end, and effect: the nats that the answer owes to it."""
    return InfluenceRequest(prompt=prompt, answer=answer, raw=raw), ModelChoice(model, quantization)


def _streaming(backend: Backend, read: Callable[..., _Call], result: Any) -> Callable[..., Any]:
    @described_as(read, result)
    async def stream(*arguments: Any) -> AsyncGenerator[list[Any], None]:
        with errors_for_the_client():
            request, choice = read(*arguments)
            job = backend.submit(caller(), request, choice)
            async with aclosing(job.updates(_BATCH_SECONDS)) as updates:
                async for frames in updates:
                    if frames and job.trace:
                        yield request.result(job.trace)
            if not job.trace or job.trace.finish_reason == "cancelled":
                raise ShuttingDownError

    return stream
