"""Server-sent events."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from time import monotonic
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from playground.api.errors import envelope
from playground.api.runs import Runs

Event = dict[str, Any]

STREAMS: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}  # for the OpenAPI page
_KEEP_ALIVE = 10.0  # seconds of silence after which a comment keeps proxies from hanging up


def json_response(whole: Event) -> Response:
    """In ASCII, since a reply that repeats its request may hold half a surrogate pair."""
    return Response(json.dumps(whole), media_type="application/json")


class EventStream(StreamingResponse):
    """Sends `events` as JSON, then [DONE]. None sends nothing, and an exception becomes an error event.

    An event is made only when the socket has taken the one before, so a slow reader costs no buffer.
    With `named`, an event's "type" is also its SSE name, and there is no [DONE], as in a stream of images.
    """

    def __init__(
        self,
        runs: Runs,
        events: AsyncGenerator[Event | None, None],
        on_error: Callable[[Exception], Event] = envelope,
        named: bool = False,
    ) -> None:
        self._runs, self._named = runs, named
        self._lines = self._encode(events, on_error)
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(self._lines, headers=headers, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._runs.cancel()
            await self._lines.aclose()

    async def _encode(
        self, events: AsyncGenerator[Event | None, None], on_error: Callable[[Exception], Event]
    ) -> AsyncGenerator[str, None]:
        last_sent = monotonic()
        try:
            async with aclosing(events):
                async for event in events:
                    if event is not None or monotonic() - last_sent > _KEEP_ALIVE:
                        yield ": keep-alive\n\n" if event is None else self._line(event)
                        last_sent = monotonic()
                    await asyncio.sleep(0)  # a backlog must not keep the event loop from other requests
        except Exception as error:
            yield self._line(on_error(error))
        if not self._named:
            yield "data: [DONE]\n\n"

    def _line(self, event: Event) -> str:
        name = f"event: {event.get('type', 'error')}\n" if self._named else ""
        # ASCII, since some clients split lines at U+2028 and its like.
        return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n"
