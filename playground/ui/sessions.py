"""Frees what Gradio keeps for pages that are closed and calls that have ended.

Each session has a copy of the page's layout, about 0.6 MB, and Gradio would keep 10,000 of them.
"""

import asyncio
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

import gradio as gr
from gradio.block_function import BlockFunction
from gradio.state_holder import SessionState
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.ui.unread import UnreadResults

_TAKE_NO_FILES = ("generate", "chat", "fork", "review", "alternatives", "influence")
_HEARTBEAT = "/gradio_api/heartbeat/"
_TIDY_SECONDS = 1.0
_CALLS_KEPT, _CLOSED_PAGES_KEPT = 4, 16  # a page that only lost its connection may come back
_OPENING = timedelta(seconds=5)  # a page's first events can come before its heartbeat
_LONGEST_AWAY = timedelta(hours=1)


class SessionTidier:
    """Middleware. A page holds a request for its heartbeat for as long as it is open."""

    def __init__(self, app: ASGIApp, page: gr.Blocks) -> None:
        self._app, self._page = app, page
        self._unread = UnreadResults(page._queue)
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tidying = asyncio.create_task(self._tidy_for_ever()) if scope["type"] == "lifespan" else None
        beating = Counter(scope.get("path", "").split(_HEARTBEAT)[1:])
        self._open += beating
        try:
            await self._app(scope, receive, send)
        finally:
            self._open -= beating
            if tidying:
                tidying.cancel()

    async def _tidy_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            busy = {event.session_hash for event in self._page._queue.event_ids_to_events.values()}
            self._unread.expire(busy)
            self._forget_sessions(busy)

    def _forget_sessions(self, busy: set[str]) -> None:
        """A page has state of its own. A call has none, so its session is simply made again."""
        sessions, now = self._page.state_holder, datetime.now()
        with sessions.lock:
            idle = {name: session for name, session in sessions.session_data.items() if name not in busy}
            away = {name: now - sessions.time_last_used.get(name, now) for name in idle}
            calls = [name for name in idle if not idle[name].state_data]
            closed = [name for name in idle if name not in self._open and idle[name].state_data]
            gone = [name for name in closed if away[name] > _LONGEST_AWAY]
            gone += [name for name in closed[:-_CLOSED_PAGES_KEPT] if away[name] > _OPENING]
            for name in {*calls[:-_CALLS_KEPT], *gone}:
                del sessions.session_data[name]
                sessions.time_last_used.pop(name, None)


def keep_calls_light(page: gr.Blocks) -> None:
    """Gradio would search each argument of an endpoint for files on the event loop, and keep it."""
    preprocess = page.preprocess_data

    async def read_arguments(
        block_fn: BlockFunction, inputs: list[Any], state: SessionState | None, explicit_call: bool = False
    ) -> Any:
        if block_fn.api_visibility != "public":
            return await preprocess(block_fn, inputs, state, explicit_call)
        if block_fn.api_name in _TAKE_NO_FILES:
            page.validate_inputs(block_fn, inputs)
            return inputs[: len(block_fn.inputs)]
        try:
            return await preprocess(block_fn, inputs, state, explicit_call)
        finally:
            if state:
                for block in block_fn.inputs:
                    state._update_value_in_config(block._id, None)

    page.preprocess_data = read_arguments  # type: ignore[method-assign]
