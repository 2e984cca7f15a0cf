"""The shapes of OpenAI's replies, whole and in chunks. Both are made from the same frames, so they agree."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from time import time
from typing import Generic, TypeVar
from uuid import uuid4

from playground.api.runs import Runs
from playground.api.sse import Event
from playground.api.text.bodies import ChatBody, CompletionBody, OpenAIBody
from playground.api.text.canvas import Canvas
from playground.frames import Frame, Trace

Body = TypeVar("Body", bound=OpenAIBody)


class Reply(ABC, Generic[Body]):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, runs: Runs, body: Body) -> None:
        self.runs, self.body, self._traces = runs, body, runs.traces
        self._head = {"id": f"{self.id_prefix}-{uuid4().hex}", "created": int(time()), "model": runs.model}
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)

    def whole(self) -> Event:
        choices = [
            _choice(index, self._message(self._answer(index), trace.reasoning), trace)
            for index, trace in enumerate(self._traces)
        ]
        return self._head | {"object": self.whole_object, "choices": choices, "usage": self._usage()}

    async def chunks(self) -> AsyncGenerator[Event | None, None]:
        canvases = [Canvas() for _ in self._traces]
        for index in range(len(self._traces)):
            if opening := self._opening(index):
                yield self._chunk(index, opening)
        async with aclosing(self.runs.frames()) as frames:
            async for item in frames:
                for chunk in self._step(*item, canvases[item[0]]) if item else ():
                    yield chunk
                yield None
        if self._with_usage:
            yield self._head | {"object": self.chunk_object, "choices": [], "usage": self._usage()}

    def _step(self, index: int, frame: Frame, canvas: Canvas) -> Iterator[Event]:
        delta, body = frame.delta, self.body
        if body.frames or body.diffusing:
            canvas.apply(frame)
        if body.frames:
            yield self._chunk(index, self._delta()) | _frame_fields(frame, canvas, self._traces[index])
        if body.diffusing:
            text = self._answer(index) if delta.finish_reason else self._draft(index, canvas.text)
            yield self._chunk(index, self._delta(text, delta.reasoning))
        elif (text := self._generated(frame)) or delta.reasoning:
            yield self._chunk(index, self._delta(text or None, delta.reasoning))
        if delta.finish_reason:
            yield self._chunk(index, self._delta(), self._traces[index])

    def _chunk(self, index: int, content: Event, ended: Trace | None = None) -> Event:
        usage = {"usage": None} if self._with_usage else {}
        return self._head | {
            "object": self.chunk_object,
            "choices": [_choice(index, content, ended)],
            **usage,
        }

    def _usage(self) -> dict[str, int]:
        """A prompt counts once, however many choices it has."""
        prompt = sum(map(self._prompt_tokens, self._traces[:: self.body.n or 1]))
        completion = sum(trace.usage.completion_tokens for trace in self._traces)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "forward_passes": sum(trace.usage.forward_passes for trace in self._traces),
        }

    def _prompt_tokens(self, trace: Trace) -> int:
        given = sum(cell.state == "given" for _, cell in trace.frames[0].delta.cells)
        return int(trace.usage.prompt_tokens) + given

    def _generated(self, frame: Frame) -> str:
        return frame.delta.text

    def _answer(self, index: int) -> str:
        return "".join(map(self._generated, self._traces[index].frames))

    def _draft(self, index: int, canvas: str) -> str:
        return canvas

    @abstractmethod
    def _opening(self, index: int) -> Event | None: ...

    @abstractmethod
    def _message(self, text: str, reasoning: str) -> Event: ...

    @abstractmethod
    def _delta(self, text: str | None = None, reasoning: str = "") -> Event: ...


class ChatReply(Reply[ChatBody]):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _opening(self, index: int) -> Event:
        return {"delta": {"role": "assistant", "content": ""}}

    def _message(self, text: str, reasoning: str) -> Event:
        return {"message": {"role": "assistant", "content": text, "refusal": None} | _reasoning(reasoning)}

    def _delta(self, text: str | None = None, reasoning: str = "") -> Event:
        return {"delta": ({} if text is None else {"content": text}) | _reasoning(reasoning)}


class CompletionReply(Reply[CompletionBody]):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _echo(self, index: int) -> str:
        return str(self.body.prompt[index // (self.body.n or 1)]) if self.body.echo else ""

    def _generated(self, frame: Frame) -> str:
        """The suffix follows the hole's text in the last frame, unless a stop string came first."""
        delta = frame.delta
        reached_suffix = delta.finish_reason and delta.end is None
        return delta.text.removesuffix(self.body.suffix or "") if reached_suffix else delta.text

    def _answer(self, index: int) -> str:
        return self._echo(index) + super()._answer(index)

    def _draft(self, index: int, canvas: str) -> str:
        return self._echo(index) + canvas.removesuffix(self.body.suffix or "")

    def _opening(self, index: int) -> Event | None:
        return {"text": self._echo(index)} if self.body.echo else None

    def _message(self, text: str, reasoning: str) -> Event:
        return {"text": text} | _reasoning(reasoning)

    def _delta(self, text: str | None = None, reasoning: str = "") -> Event:
        return {"text": text or ""} | _reasoning(reasoning)


def _choice(index: int, content: Event, ended: Trace | None) -> Event:
    choice = {"index": index, **content, "logprobs": None, "finish_reason": ended and ended.finish_reason}
    return choice | ({"seed": ended.settings.get("seed")} if ended else {})


def _reasoning(text: str) -> Event:
    return {"reasoning_content": text} if text else {}


def _frame_fields(frame: Frame, canvas: Canvas, trace: Trace) -> Event:
    cells = [
        {"position": position} | {name: value for name, value in cell._asdict().items() if value is not None}
        for position, cell in frame.delta.cells
    ]
    return {
        "type": "diffusion_frame",
        "block": frame.block,
        "step": frame.step,
        "total": max(trace.settings.get("steps") or trace.settings.get("length") or 0, frame.step),
        "text": canvas.text,
        "cells": cells,
    }
