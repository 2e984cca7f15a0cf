"""The shapes of OpenAI's replies, whole and in chunks. Both are made from the same frames, so they agree."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import accumulate
from time import time
from typing import Any, Generic, TypeVar
from uuid import uuid4

from playground.api.runs import Runs
from playground.api.sse import Event
from playground.api.text import logprobs
from playground.api.text.bodies import ChatBody, CompletionBody
from playground.api.text.canvas import StreamedCanvas
from playground.api.text.infill import Infill
from playground.api.text.logprobs import Token, Tokens
from playground.api.text.tool_calls import Call
from playground.api.text.tools import ToolUse
from playground.frames import Frame
from playground.traces.trace import Trace

Body = TypeVar("Body", ChatBody, CompletionBody)


@dataclass
class Said:
    """A choice's answer, or what one frame adds to it."""

    text: str | None = None
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)


class Reply(ABC, Generic[Body]):
    id_prefix: str
    whole_object: str
    chunk_object: str
    _warning: str | None = None
    _passes_before = 0  # spent on picking a tool

    def __init__(self, runs: Runs, body: Body) -> None:
        self.runs, self._traces = runs, runs.traces
        self.body: Body = body
        self._head = {"id": f"{self.id_prefix}-{uuid4().hex}", "created": int(time()), "model": runs.model}
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._tokens = [Tokens() for _ in self._traces] if body.alternatives is not None else []
        self._parts: list[list[Said]] = [[] for _ in self._traces]

    def whole(self) -> Event:
        choices = []
        for index, trace in enumerate(self._traces):
            for frame in trace.frames:
                self._read(index, frame)
            said = self._so_far(index)
            choices.append(self._choice(index, self._message(said), said.tokens) | self._ending(index))
        reply = {"object": self.whole_object, "choices": choices, "usage": self.usage()}
        return self._head | reply | self.warnings()

    async def chunks(self) -> AsyncGenerator[Event | None, None]:
        canvases = [StreamedCanvas() for _ in self._traces]
        for index in range(len(self._traces)):
            if opening := self._opening(index):
                yield self._chunk(self._choice(index, opening))
        async with aclosing(self.runs.frames()) as frames:
            async for item in frames:
                for chunk in self._step(*item, canvases[item[0]]) if item else ():
                    yield chunk
                yield None
        if self._with_usage:
            yield self._head | {"object": self.chunk_object, "choices": [], "usage": self.usage()}

    def _step(self, index: int, frame: Frame, canvas: StreamedCanvas) -> Iterator[Event]:
        body, ended, nothing = self.body, frame.delta.finish_reason, self._choice(index, self._delta(Said()))
        said = self._read(index, frame)
        if body.frames or body.diffusing:
            canvas.apply(frame)
        if body.frames:
            yield self._chunk(nothing) | _frame_fields(frame, canvas, self._traces[index])
        if body.diffusing:
            text = self._so_far(index).text if ended else self._draft(index, canvas.text)
            said = Said(text, said.reasoning, said.calls, said.tokens)
        if said != Said():
            yield self._chunk(self._choice(index, self._delta(said), said.tokens))
        if ended:
            yield self._chunk(nothing | self._ending(index)) | self.warnings()

    def _read(self, index: int, frame: Frame) -> Said:
        text, calls = self._generated(index, frame)
        tokens = self._tokens[index].read(frame) if self._tokens else []
        self._parts[index].append(Said(text or None, frame.delta.reasoning, calls, tokens))
        return self._parts[index][-1]

    def _so_far(self, index: int) -> Said:
        parts = self._parts[index]
        return Said(
            self._echo(index) + "".join(part.text or "" for part in parts),
            "".join(part.reasoning for part in parts),
            [call for part in parts for call in part.calls],
            [token for part in parts for token in part.tokens],
        )

    def _choice(self, index: int, content: Event, tokens: Sequence[Token] = ()) -> Event:
        listed = self._logprobs(index, tokens) if tokens or (self._tokens and not self.body.stream) else None
        return {"index": index, **content, "logprobs": listed, "finish_reason": None}

    def _ending(self, index: int) -> Event:
        trace = self._traces[index]
        called = trace.finish_reason == "stop" and any(part.calls for part in self._parts[index])
        reason = "tool_calls" if called else trace.finish_reason
        return {"finish_reason": reason, "seed": trace.settings.seed, "length": trace.settings.length}

    def _chunk(self, choice: Event) -> Event:
        usage = {"usage": None} if self._with_usage else {}
        return self._head | {"object": self.chunk_object, "choices": [choice], **usage}

    def warnings(self) -> Event:
        return {"warning": self._warning} if self._warning else {}

    def usage(self) -> dict[str, Any]:
        """A prompt counts once, however many choices it has."""
        firsts = self._traces[:: self.body.n or 1]
        prompt = sum(map(self._prompt_tokens, firsts))
        completion = sum(trace.usage.completion_tokens for trace in self._traces)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(trace.usage.cached_tokens for trace in firsts)},
            "forward_passes": self._passes_before + sum(trace.usage.forward_passes for trace in self._traces),
        }

    def _prompt_tokens(self, trace: Trace) -> int:
        given = sum(cell.state == "given" for _, cell in trace.frames[0].delta.cells)
        return int(trace.usage.prompt_tokens) + given

    def _echo(self, index: int) -> str:
        return ""

    def _draft(self, index: int, canvas: str) -> str:
        return canvas

    @abstractmethod
    def _generated(self, index: int, frame: Frame) -> tuple[str, list[Call]]: ...

    @abstractmethod
    def _logprobs(self, index: int, tokens: Sequence[Token]) -> Event: ...

    @abstractmethod
    def _opening(self, index: int) -> Event | None: ...

    @abstractmethod
    def _message(self, said: Said) -> Event: ...

    @abstractmethod
    def _delta(self, said: Said) -> Event: ...


class ChatReply(Reply[ChatBody]):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, runs: Runs, body: ChatBody, tools: ToolUse, passes_before: int = 0) -> None:
        super().__init__(runs, body)
        self._passes_before = passes_before
        self._warning, self._readers = tools.warning, [tools.reader() for _ in self._traces]

    async def parts(self) -> AsyncGenerator[Said, None]:
        """What each frame adds to the answer, for a reply of one choice in another route's shape."""
        async with aclosing(self.runs.frames()) as frames:
            async for item in frames:
                yield self._read(*item) if item else Said()

    def reasoning_tokens(self) -> int:
        """Of the first choice: the cells that spell its reasoning, and those before them."""
        trace = self._traces[0]
        pieces = [cell.piece for cell in trace.frames[-1].cells] if trace.reasoning else []
        start = "".join(pieces).find(trace.reasoning[:80])
        cells = bisect_left(list(accumulate(map(len, pieces))), max(start, 0) + len(trace.reasoning)) + 1
        return min(cells, len(pieces), int(trace.usage.completion_tokens))

    def _generated(self, index: int, frame: Frame) -> tuple[str, list[Call]]:
        delta, reader = frame.delta, self._readers[index]
        return reader.read(delta.text, bool(delta.finish_reason)) if reader else (delta.text, [])

    def _logprobs(self, index: int, tokens: Sequence[Token]) -> Event:
        return logprobs.for_chat(tokens)

    def _opening(self, index: int) -> Event:
        return {"delta": {"role": "assistant", "content": ""}}

    def _message(self, said: Said) -> Event:
        message: Event = {"role": "assistant", "content": said.text, "refusal": None} | _reasoning(said)
        if said.calls:
            calls = [{key: value for key, value in call.items() if key != "index"} for call in said.calls]
            message |= {"content": said.text or None, "tool_calls": calls}
        return {"message": message}

    def _delta(self, said: Said) -> Event:
        content: Event = {} if said.text is None else {"content": said.text}
        return {"delta": content | _reasoning(said) | ({"tool_calls": said.calls} if said.calls else {})}


class CompletionReply(Reply[CompletionBody]):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, runs: Runs, body: CompletionBody, infills: Sequence[Infill]) -> None:
        super().__init__(runs, body)
        self._prompts = [prompt for prompt in body.prompt for _ in range(body.n or 1)]
        self._infills = [one for one in infills for _ in range(body.n or 1)]
        self._suffixes = [one.suffix or "" for one in self._infills]

    def _ending(self, index: int) -> Event:
        """A hole that has the length the model chose was not cut short, even with no text after it."""
        return super()._ending(index) | ({"finish_reason": "stop"} if self._infills[index].fewest else {})

    def _echo(self, index: int) -> str:
        return str(self._prompts[index]) if self.body.echo else ""

    def _generated(self, index: int, frame: Frame) -> tuple[str, list[Call]]:
        """The suffix follows the hole's text in the last frame, unless a stop string came first."""
        delta = frame.delta
        reached_suffix = delta.finish_reason and delta.end is None
        return delta.text.removesuffix(self._suffixes[index]) if reached_suffix else delta.text, []

    def _logprobs(self, index: int, tokens: Sequence[Token]) -> Event:
        prompt = self._prompts[index]
        return logprobs.for_completion(tokens, len(prompt) if isinstance(prompt, str) else 0)

    def _draft(self, index: int, canvas: str) -> str:
        return self._echo(index) + canvas.removesuffix(self._suffixes[index])

    def _opening(self, index: int) -> Event | None:
        return self._delta(Said(self._echo(index))) if self.body.echo else None

    def _message(self, said: Said) -> Event:
        return _completion(said)

    def _delta(self, said: Said) -> Event:
        return _completion(said)


class InfillReply(CompletionReply):
    """Mistral's clients read this route as a chat, and Mercury's as a completion. It serves both."""

    whole_object, chunk_object = ChatReply.whole_object, ChatReply.chunk_object

    def _message(self, said: Said) -> Event:
        return super()._message(said) | {"message": {"role": "assistant", "content": said.text}}

    def _delta(self, said: Said) -> Event:
        return super()._delta(said) | {"delta": {"content": said.text or ""}}


def _completion(said: Said) -> Event:
    return {"text": said.text or ""} | _reasoning(said)


def _reasoning(said: Said) -> Event:
    return {"reasoning_content": said.reasoning} if said.reasoning else {}


def _frame_fields(frame: Frame, canvas: StreamedCanvas, trace: Trace) -> Event:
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
