"""What the player reads: one or two runs as JSON lines, live or recorded."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Self
from uuid import uuid4

from playground.bundled import asset
from playground.frames import Frame, RunRecord
from playground.settings.images import PICTURES
from playground.traces.document import delta_to_dict
from playground.traces.reading import reading

_SCRIPTS = (
    *("recording", "colours", "text-view", "reading", "sudoku-view", "step-map", "image-view"),
    *("pair", "inspector", "steering", "player"),
)
_STYLES = ("player", "image-view", "lab", "reading", "sudoku-view")


def player_script() -> str:
    return "\n".join(asset(f"player/{name}.js") for name in _SCRIPTS)


def player_style() -> str:
    return "".join(asset(f"player/{name}.css") for name in _STYLES)


def player_markup(kind: str, tools: Sequence[str] = ()) -> str:
    """The tools need a server: "steer" inspects and forks, and "files" saves and opens."""
    attributes = f'data-kind="{kind}" data-tools="{" ".join(tools)}"'
    return asset("player/player.html").replace('data-kind="text" data-tools=""', attributes)


def inert(json_text: str) -> str:
    """The same JSON, with nothing in it that could open or close a tag."""
    return json_text.replace("<", "\\u003c")


def json_lines(items: Iterable[Any]) -> str:
    """For a list that grows on the page. Gradio would copy all of a nested list there at every message."""
    return "".join(inert(json.dumps(item, separators=(",", ":"))) + "\n" for item in items)


class Feed:
    """Lines that only grow. Gradio sends just the new part, and a player that missed some catches up."""

    def __init__(self, source: str = "live") -> None:
        self.text = ""
        self.add("open", id=uuid4().hex, source=source)

    def add(self, kind: str, **fields: Any) -> Self:
        self.text += json_lines([{"type": kind, **fields}])
        return self

    def pair(self, labels: Sequence[str], marks_differences: bool = False) -> Self:
        """The next two runs are shown side by side."""
        return self.add("pair", labels=labels, marks=marks_differences)

    def parent(self, trace: RunRecord, step: int) -> Self:
        """The next run is a fork of this one, and is shown beside it."""
        labels = ["Parent", f"Fork from step {step}"]
        return self.pair(labels, marks_differences=trace.kind == "text").whole(trace)

    def start(self, trace: RunRecord, run_id: str | None = None) -> Self:
        return self.add("start", **heading(trace), run=run_id)

    def frames(self, frames: Sequence[Frame]) -> Self:
        self.add("frames", frames=[delta_to_dict(frame.delta) for frame in frames])
        last = frames[-1]
        return (
            self.add("reading", nodes=reading(last.text)) if last.delta.finish_reason and last.text else self
        )

    def whole(self, trace: RunRecord, run_id: str | None = None) -> Self:
        return self.start(trace, run_id).frames(list(trace.frames))


def is_puzzle(trace: RunRecord) -> bool:
    return trace.made_with.get("family") == "sudoku"


def given_text(trace: RunRecord) -> str:
    """The canvas with its holes, or the text that was revised. A chat has neither."""
    return str(trace.settings.get("canvas") or trace.settings.get("revise") or "")


def heading(trace: RunRecord) -> dict[str, Any]:
    """What the player shows around the canvas."""
    said: list[list[str]] = []  # each prompt, followed by its answers
    if isinstance(trace.prompt, str):
        said = [[trace.prompt]]
    for message in trace.prompt if not said else ():
        if isinstance(message, dict) and message["role"] == "user":
            said.append([_shown(message)])
        elif isinstance(message, dict) and message["role"] == "assistant" and said:
            said[-1].append(_shown(message))
    turns = [[prompt, "".join(answers)] for prompt, *answers in said]
    return {
        "model": trace.model,
        "settings": {
            name: value
            for name, value in trace.settings.items()
            if name not in (*PICTURES, "canvas", "revise")
        },
        "turns": turns[:-1],
        "prompt": turns[-1][0] if turns else "",
        "chats": bool(trace.made_with.get("chats")),
        "baseline": trace.made_with.get("family") == "autoregressive",
        "sudoku": is_puzzle(trace),
        "solution": trace.made_with.get("solution"),
        "filling": bool(given_text(trace)),
        "revising": bool(trace.settings.get("revise")),
        "controls": trace.made_with.get("controls") or [],
        "fromPicture": bool(trace.settings.get("image")),
    }


def _shown(message: dict[str, Any]) -> str:
    content = message["content"]
    return (
        content if isinstance(content, str) else " ".join(part.get("text", "[picture]") for part in content)
    )


def recording_label(trace: RunRecord) -> str:
    return f"Recording of {trace.model}"
