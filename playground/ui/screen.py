"""What one player shows on one open page."""

from dataclasses import dataclass, field
from typing import Any, Literal

from playground.errors import PlaygroundError
from playground.lab.advice import Advice
from playground.settings.description import whole_number
from playground.traces.trace import Trace
from playground.ui.latest import Latest

# A demonstration is one of the recordings that ship with the app.
Origin = Literal["run", "history", "file", "demonstration"]


@dataclass
class Screen:
    running: Latest = field(default_factory=Latest)
    inspecting: Latest = field(default_factory=Latest)
    traces: list[Trace] = field(default_factory=list)  # one run, or two side by side
    origin: Origin = "run"
    advice: Advice | None = None
    chat: Trace | None = None  # the last that was on show, which another mode's run does not end

    @property
    def last(self) -> Trace | None:
        return self.traces[-1] if self.traces else None

    @property
    def to_repeat(self) -> Trace | None:
        """A run that was opened. The next one of its prompt repeats its edits and is checked against it."""
        return self.last if self.origin in ("file", "history") else None

    def put(self, traces: list[Trace], origin: Origin = "run") -> None:
        self.inspecting.cancel()
        self.traces, self.origin, self.advice = traces, origin, None

    def lane(self, lane: Any) -> Trace:
        if not self.traces:
            raise PlaygroundError("The server no longer has this run. Reload the page, or generate it again.")
        return self.traces[whole_number(lane, "lane", 0, len(self.traces) - 1)]

    async def stop(self) -> None:
        self.running.cancel()
        self.inspecting.cancel()
