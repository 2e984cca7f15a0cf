"""Sorts committed text into answer and reasoning, and cuts it at a stop string."""

from collections.abc import Sequence

# Gemma reasons in a channel, whose name follows the marker as ordinary text.
_CHANNEL, _CHANNEL_NAME = "<|channel>", "thought"
_OPENINGS = ("<think>", _CHANNEL)
REASONING_MARKERS = (*_OPENINGS, "</think>", "<channel|>")


class Answer:
    """Text that could be the start of a marker is held back, so nothing released is ever withdrawn."""

    def __init__(self, stops: Sequence[str], end_markers: Sequence[str], prompt_ending: str) -> None:
        self._stops = tuple(stops)
        self._end_markers = tuple(end_markers)
        self._in_reasoning = prompt_ending.rstrip().removesuffix(_CHANNEL_NAME).endswith(_OPENINGS)
        self._after_marker = False
        self._name_may_follow = False
        self._held = ""
        self._released = {False: "", True: ""}  # keyed by whether it is reasoning
        self.stopped = False
        self.cut = 0  # how many of the last characters the stop removed

    def add_generated(self, text: str, may_end: bool) -> None:
        """Without `may_end`, given text follows, and the model's own end markers are only dropped."""
        self._held += text
        while self._skip_channel_name() and (found := self._first_marker()):
            index, marker = found
            self._release(self._held[:index])
            self._held = self._held[index + len(marker) :]
            if marker in self._stops or (marker in self._end_markers and may_end):
                self.stopped, self.cut, self._held = True, len(marker + self._held), ""
            elif marker in REASONING_MARKERS:
                self._in_reasoning, self._after_marker = marker in _OPENINGS, True
                self._name_may_follow = marker == _CHANNEL
        safe = 0 if self._name_may_follow else len(self._held) - self._unfinished_marker_length()
        self._release(self._held[:safe])
        self._held = self._held[safe:]

    def add_given(self, text: str) -> None:
        self.flush()
        self._after_marker = False
        self._released[False] += text

    def flush(self) -> None:
        self._release(self._held)
        self._held, self._name_may_follow = "", False

    def take(self) -> tuple[str, str]:
        """The answer and the reasoning released since the last call."""
        released, self._released = self._released, {False: "", True: ""}
        return released[False], released[True]

    def _skip_channel_name(self) -> bool:
        """False while the held text could still become the name."""
        if self._name_may_follow:
            if self._held != _CHANNEL_NAME and _CHANNEL_NAME.startswith(self._held):
                return False
            self._held, self._name_may_follow = self._held.removeprefix(_CHANNEL_NAME), False
        return True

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
