"""POST /v1/decisions: several questions about one input, each answered with its probabilities."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from playground.api.models import choose_model
from playground.api.responses.events import response_usage
from playground.api.responses.items import messages_of, parts_of
from playground.api.runs import Runs
from playground.api.sse import json_response
from playground.api.text.chat import spelt_as
from playground.engines.base import DecisionRequest, Question
from playground.errors import PlaygroundError
from playground.serving.backend import Backend

_MOST_QUESTIONS, _MOST_OPTIONS = 400, 255


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Asked(_Closed):
    instructions: str | list[Any]
    name: str | None = None

    def text(self, place: str) -> str:
        parts = parts_of(self.instructions, f"{place}.instructions")
        if not all("text" in part for part in parts):
            raise PlaygroundError(f"{place} has a picture, and a question is only text.", "questions")
        return "\n".join(part["text"] for part in parts)


class _Predicate(_Asked):
    type: Literal["predicate"]

    def options(self) -> list[tuple[str, str | None]]:
        return [("yes", None), ("no", None)]

    def answer(self, shares: list[float]) -> dict[str, Any]:
        return {"probability": shares[0]}


class _Option(_Closed):
    value: str | bool
    description: str | None = None


class _Choice(_Asked):
    type: Literal["choice"]
    choices: list[_Option] = Field(min_length=2, max_length=_MOST_OPTIONS)

    @model_validator(mode="after")
    def _check_distinct(self) -> Self:
        if len({choice.value for choice in self.choices}) < len(self.choices):
            raise ValueError("each choice must have a value of its own")
        return self

    def options(self) -> list[tuple[str, str | None]]:
        return [
            (c.value if isinstance(c.value, str) else str(c.value).lower(), c.description)
            for c in self.choices
        ]

    def answer(self, shares: list[float]) -> dict[str, Any]:
        listed = [{"value": c.value, "probability": p} for c, p in zip(self.choices, shares, strict=True)]
        likeliest = self.choices[shares.index(max(shares))]
        return {"choice": likeliest.value, "confidence": max(shares), "probabilities": listed}


class _Level(_Closed):
    label: str
    description: str | None = None


class _Score(_Asked):
    type: Literal["score"]
    levels: list[_Level] = Field(min_length=2, max_length=_MOST_OPTIONS)

    def options(self) -> list[tuple[str, str | None]]:
        return [(level.label, level.description) for level in self.levels]

    def answer(self, shares: list[float]) -> dict[str, Any]:
        listed = [
            {"value": at, "label": self.levels[at].label, "probability": p} for at, p in enumerate(shares)
        ]
        score = sum(at * p for at, p in enumerate(shares))
        return {"score": score, "confidence": max(shares), "probabilities": listed}


class DecisionBody(_Closed):
    input: str | list[Any] = Field(description="Text, or a list of items as for /v1/responses.")
    questions: list[Annotated[_Predicate | _Choice | _Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=_MOST_QUESTIONS
    )
    model: str | None = Field(None, description="An id from /v1/models. Left out, it is the first.")
    quantization: str | None = Field(None, description="Left out, it is the server's own.")
    # These cannot change an answer.
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    safety_identifier: str | None = None


def decisions_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Text"])

    @router.post("/v1/decisions")
    async def create_decision(body: DecisionBody, http: Request) -> Response:
        """A masked model gives every option's probability, for all the questions in one pass."""
        questions = [Question(q.text(f"questions[{at}]"), q.options()) for at, q in enumerate(body.questions)]
        request = DecisionRequest(prompt=messages_of(body.input), questions=questions)
        with spelt_as({"messages": "input", "prompt": "input"}):
            runs = await Runs.begin(
                backend, http, choose_model(backend, http, body.model, body.quantization), [request]
            )
        [trace] = await runs.finish()
        answers = [
            {"type": asked.type, "name": asked.name} | asked.answer([share for _, share in listed])
            for asked, (_, listed) in zip(body.questions, trace.frames[-1].delta.alternatives, strict=True)
        ]
        usage = response_usage(trace.prompt_tokens, 0, trace.usage.forward_passes)
        return json_response({"model": runs.model, "answers": answers, "usage": usage})

    return router
