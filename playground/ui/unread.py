"""Bounds the results that Gradio keeps for clients. It would keep all of them, for 2,000 sessions."""

from collections import deque
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from gradio.queueing import Event, Queue
from gradio.server_messages import EventMessage, ProcessCompletedMessage

_ROOM = 64 * 2**20  # bytes. Beyond it, the results of clients that have stopped reading are dropped
_MOST = 8 * _ROOM  # and beyond this, those of clients that only read slowly
_PATIENCE = 5.0  # seconds without a read, after which a client counts as having stopped
_KEPT = 60.0  # seconds for which the result of a call that has ended waits to be read
_RECOUNT = 0.25  # seconds
_PER_MESSAGE, _PER_VALUE = 1024, 64  # bytes, roughly
_DROPPED = "The results were dropped, since they were not being read. Call again, and read them as they come."


@dataclass
class _Backlog:
    sizes: deque[int] = field(default_factory=deque)
    last_read: float = field(default_factory=monotonic)
    last_sent: float = 0.0


class UnreadResults:
    """It stands in for the queue's `send_message`. Everything here runs on the event loop."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._send = queue, queue.send_message
        self._backlogs: dict[str, _Backlog] = {}
        self._held, self._counted_at = 0, 0.0
        queue.send_message = self._send_within_room  # type: ignore[method-assign]

    def expire(self, busy: Set[str]) -> None:
        """`busy` are the sessions with a call in progress."""
        for session in list(self._backlogs):
            self._forget_what_was_read(session)
        for session, backlog in list(self._backlogs.items()):
            if session not in busy and monotonic() - max(backlog.last_read, backlog.last_sent) > _KEPT:
                self._drop(session)
        # Gradio bounds the first of these two, and not the second.
        known, event_ids = self._queue.pending_messages_per_session, self._queue.pending_event_ids_session
        for session in event_ids.keys() - known.keys() - busy:
            del event_ids[session]

    def _send_within_room(self, event: Event, event_message: EventMessage) -> None:
        if not event.alive:
            return
        self._forget_what_was_read(event.session_hash)
        self._send(event, event_message)
        size = _PER_MESSAGE + _size_of(getattr(event_message, "output", None))
        backlog = self._backlogs.setdefault(event.session_hash, _Backlog())
        backlog.sizes.append(size)
        backlog.last_sent = monotonic()
        self._held += size
        if self._held > _MOST or (self._held > _ROOM and monotonic() - self._counted_at > _RECOUNT):
            self._make_room()

    def _make_room(self) -> None:
        self._counted_at = now = monotonic()
        for session in list(self._backlogs):
            self._forget_what_was_read(session)
        for session, backlog in sorted(self._backlogs.items(), key=lambda item: item[1].last_read):
            if self._held > (_ROOM if now - backlog.last_read >= _PATIENCE else _MOST):
                self._drop(session)

    def _forget_what_was_read(self, session: str) -> None:
        if backlog := self._backlogs.get(session):
            messages = self._queue.pending_messages_per_session.get(session)
            while len(backlog.sizes) > (messages.qsize() if messages else 0):
                self._held -= backlog.sizes.popleft()
                backlog.last_read = monotonic()
            if not backlog.sizes:
                del self._backlogs[session]

    def _drop(self, session: str) -> None:
        """Its calls end, and a client that comes back is told why."""
        self._held -= sum(self._backlogs.pop(session).sizes)
        messages = self._queue.pending_messages_per_session[session]
        while not messages.empty():
            messages.get_nowait()
        for event_id in self._queue.pending_event_ids_session.get(session, ()):
            with suppress(KeyError):  # it has ended
                self._queue.event_ids_to_events[event_id].alive = False
            messages.put_nowait(
                ProcessCompletedMessage(event_id=event_id, output={"error": _DROPPED}, success=False)
            )


def _size_of(output: Any) -> int:
    size, pending = 0, [output]
    while pending:
        value = pending.pop()
        size += _PER_VALUE
        if isinstance(value, str):
            size += len(value)
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
    return size
