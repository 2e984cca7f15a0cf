"""A response as a stream of events. The last one holds the whole response, which is the plain reply."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from itertools import count
from time import time
from typing import Any
from uuid import uuid4

from playground.api.errors import envelope
from playground.api.responses.body import ResponseBody
from playground.api.sse import Event
from playground.api.text import logprobs
from playground.api.text.chat import Change, Passage, changes
from playground.api.text.logprobs import Token
from playground.api.text.replies import ChatReply

_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_STREAMED_AS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class ResponseEvents:
    def __init__(self, reply: ChatReply, body: ResponseBody, on_end: Callable[[Event], object]) -> None:
        self._reply, self._on_end, self._numbers = reply, on_end, count()
        [self._trace] = reply.runs.traces
        self._output: list[Event] = []
        self._item_id = ""
        self._head = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": int(time())}
        self._head |= {"model": reply.runs.model, "error": None, "incomplete_details": None, "usage": None}
        self._head |= body.echo() | {
            name: self._trace.settings.get(name) for name in ("temperature", "top_p")
        }

    async def stream(self) -> AsyncGenerator[Event | None, None]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))
        async with aclosing(changes(self._reply)) as coming:
            async for change in coming:
                for event in self._events_of(change) if change else [None]:
                    yield event
        response = self._finished()
        self._on_end(response)
        yield self._event(response["status"], response=response)

    def failure(self, error: Exception) -> Event:
        """The openai package raises for the key `error`, and other clients read the failed response."""
        told = envelope(error)
        response = self._response("failed") | {
            "error": {"code": "server_error", "message": told["error"]["message"]}
        }
        return self._event("failed", response=response) | told

    def _events_of(self, change: Change) -> Iterator[Event]:
        passage, name = change.passage, _STREAMED_AS[change.passage.kind]
        if change.what == "start":
            self._item_id = f"{_ID_PREFIXES[passage.kind]}_{uuid4().hex}"
        item_at: Event = {"output_index": len(self._output)}
        at = item_at | {"item_id": self._item_id} | ({} if passage.call else {"content_index": 0})
        if change.what == "start":
            yield self._event("output_item.added", **item_at, item=self._item(passage, "in_progress"))
            if not passage.call:
                yield self._event("content_part.added", **at, part=_part(passage))
        elif change.what == "more":
            yield self._event(f"{name}.delta", **at, delta=change.text, **_logprobs(passage, change.tokens))
        else:
            if passage.call:
                yield self._event(
                    f"{name}.done", **at, name=passage.call["function"]["name"], arguments=passage.text
                )
            else:
                yield self._event(
                    f"{name}.done", **at, text=passage.text, **_logprobs(passage, passage.tokens)
                )
                yield self._event("content_part.done", **at, part=_part(passage))
            is_cut = change.is_last and self._is_cut and not passage.call
            self._output.append(self._item(passage, "incomplete" if is_cut else "completed"))
            yield self._event("output_item.done", **item_at, item=self._output[-1])

    def _item(self, passage: Passage, status: str) -> Event:
        item = {"id": self._item_id, "status": status}
        content = [] if status == "in_progress" else [_part(passage)]
        if passage.call:
            called = {"call_id": passage.call["id"], "name": passage.call["function"]["name"]}
            return item | {"type": "function_call", "arguments": passage.text} | called
        if passage.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": content}
        return item | {"type": "message", "role": "assistant", "content": content}

    @property
    def _is_cut(self) -> bool:
        return self._trace.finish_reason == "length"

    def _finished(self) -> Event:
        usage = self._reply.usage()
        response = self._response("incomplete" if self._is_cut else "completed") | self._reply.warnings()
        return response | {
            "incomplete_details": {"reason": "max_output_tokens"} if self._is_cut else None,
            "seed": self._trace.settings.seed,
            "usage": response_usage(
                usage["prompt_tokens"],
                usage["completion_tokens"],
                usage["forward_passes"],
                self._trace.usage.cached_tokens,
                self._reply.reasoning_tokens(),
            ),
        }

    def _response(self, status: str) -> Event:
        return self._head | {"status": status, "output": list(self._output)}

    def _event(self, name: str, /, **fields: Any) -> Event:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}


def response_usage(read: int, written: int, passes: int, cached: int = 0, reasoning: int = 0) -> Event:
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": read + written,
        "forward_passes": passes,
    }


def _part(passage: Passage) -> Event:
    if passage.kind == "reasoning":
        return {"type": "reasoning_text", "text": passage.text}
    return {"type": "output_text", "text": passage.text, "annotations": []} | _logprobs(
        passage, passage.tokens
    )


def _logprobs(passage: Passage, tokens: Sequence[Token]) -> Event:
    return {"logprobs": logprobs.for_chat(tokens)["content"]} if passage.kind == "text" else {}
