"""Sorts committed text into answer and reasoning, and cuts it at a stop string."""

from collections.abc import Sequence

REASONING_MARKERS = _OPEN, _CLOSE = ("<think>", "</think>")


class Answer:
    """Text that could be the start of a marker is held back, so nothing released is ever withdrawn."""

    def __init__(self, stops: Sequence[str], end_markers: Sequence[str], prompt_ending: str) -> None:
        self._stops = tuple(stops)
        self._end_markers = tuple(end_markers)
        self._in_reasoning = prompt_ending.rstrip().endswith(_OPEN)
        self._after_marker = False
        self._held = ""
        self._released = {False: "", True: ""}  # keyed by whether it is reasoning
        self.stopped = False
        self.cut = 0  # how many of the last characters the stop removed

    def add_generated(self, text: str, may_end: bool) -> None:
        """Without `may_end`, given text follows, and the model's own end markers are only dropped."""
        self._held += text
        while found := self._first_marker():
            index, marker = found
            self._release(self._held[:index])
            self._held = self._held[index + len(marker) :]
            if marker in self._stops or (marker in self._end_markers and may_end):
                self.stopped, self.cut, self._held = True, len(marker + self._held), ""
            elif marker in REASONING_MARKERS:
                self._in_reasoning, self._after_marker = marker == _OPEN, True
        safe = len(self._held) - self._unfinished_marker_length()
        self._release(self._held[:safe])
        self._held = self._held[safe:]

    def add_given(self, text: str) -> None:
        self.flush()
        self._after_marker = False
        self._released[False] += text

    def flush(self) -> None:
        self._release(self._held)
        self._held = ""

    def take(self) -> tuple[str, str]:
        """The answer and the reasoning released since the last call."""
        released, self._released = self._released, {False: "", True: ""}
        return released[False], released[True]

    def _markers(self) -> tuple[str, ...]:
        return (*REASONING_MARKERS, *self._end_markers, *(() if self._in_reasoning else self._stops))

    def _first_marker(self) -> tuple[int, str] | None:
        return min(((self._held.find(m), m) for m in self._markers() if m in self._held), default=None)

    def _unfinished_marker_length(self) -> int:
        held, markers = self._held, self._markers()
        starts = (start for start in range(len(held)) if any(m.startswith(held[start:]) for m in markers))
        return len(held) - next(starts, len(held))

    def _release(self, text: str) -> None:
        if self._after_marker:
            text = text.lstrip("\n")
            self._after_marker = not text
        self._released[self._in_reasoning] += text
