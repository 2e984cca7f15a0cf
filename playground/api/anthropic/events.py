"""A message as Anthropic streams it, and whole."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from uuid import uuid4

from playground.api.sse import Event
from playground.api.text.chat import Passage, changes
from playground.api.text.replies import ChatReply

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessageEvents:
    def __init__(self, reply: ChatReply) -> None:
        self._reply, self._content = reply, list[Event]()
        [self._trace] = reply.runs.traces
        self._head = {
            "id": f"msg_{uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": reply.runs.model,
        }

    async def stream(self) -> AsyncGenerator[Event | None, None]:
        usage = {"input_tokens": self._reply.usage()["prompt_tokens"], "output_tokens": 0}
        opening: Event = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        yield {"type": "message_start", "message": self._head | opening | self._reply.warnings()}
        async with aclosing(changes(self._reply)) as coming:
            async for change in coming:
                at = {"index": len(self._content)}
                if change is None:
                    yield None
                elif change.what == "start":
                    yield {"type": "content_block_start", **at, "content_block": _block(change.passage)}
                elif change.what == "more":
                    kind, field = _DELTAS[change.passage.kind]
                    yield {"type": "content_block_delta", **at, "delta": {"type": kind, field: change.text}}
                else:
                    self._content.append(_block(change.passage))
                    yield {"type": "content_block_stop", **at}
        yield {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        yield {"type": "message_stop"}

    async def whole(self) -> Event:
        await self._reply.runs.finish()
        async for _ in self.stream():
            pass
        rest = {"content": self._content, "usage": self._usage(), "seed": self._trace.settings.seed}
        return self._head | self._ending() | rest | self._reply.warnings()

    def _ending(self) -> Event:
        if self._trace.finish_reason == "length":
            return {"stop_reason": "max_tokens", "stop_sequence": None}
        if any(block["type"] == "tool_use" for block in self._content):
            return {"stop_reason": "tool_use", "stop_sequence": None}
        stop = self._stop_string()
        return {"stop_reason": "stop_sequence" if stop else "end_turn", "stop_sequence": stop}

    def _stop_string(self) -> str | None:
        """The answer ends before the first cell that a stop string fills, or within the one before that."""
        last = self._trace.frames[-1]
        if (end := last.delta.end) is None or any(cell.marker for cell in last.cells[end : end + 1]):
            return None
        kept, rest = ("".join(cell.piece for cell in cells) for cells in (last.cells[:end], last.cells[end:]))
        answer = self._trace.text
        cut = next((size for size in range(len(kept) + 1) if kept[: len(kept) - size].endswith(answer)), 0)
        after = kept[len(kept) - cut :] + rest
        return min((stop for stop in self._trace.settings.stop if after.startswith(stop)), default=None)

    def _usage(self) -> Event:
        """Anthropic counts cached tokens apart from the other input."""
        usage, cached = self._reply.usage(), self._trace.usage.cached_tokens
        return {
            "input_tokens": usage["prompt_tokens"] - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage["completion_tokens"],
            "forward_passes": usage["forward_passes"],
        }


def _block(passage: Passage) -> Event:
    if call := passage.call:
        arguments = json.loads(passage.text or "{}")
        return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}
    if passage.kind == "reasoning":
        return {"type": "thinking", "thinking": passage.text, "signature": ""}
    return {"type": "text", "text": passage.text}
