"""The player, and the feed that carries a run to it."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from importlib.resources import files
from typing import Any
from uuid import uuid4

import gradio as gr

from playground.engines.base import Kind
from playground.errors import PlaygroundError
from playground.frames import Delta, Trace
from playground.image_settings import PICTURES
from playground.jobs import Job

_SCRIPTS = ("recording.js", "colours.js", "text-view.js", "step-map.js", "image-view.js", "player.js")
# Gradio's cost is by the message, so frames that come faster than this travel together.
_BATCH_SECONDS = 0.06


def asset(name: str) -> str:
    return (files("playground") / "assets" / name).read_text(encoding="utf-8")


def player(kind: Kind = "text") -> gr.HTML:
    """The template is constant and the value is only data: Gradio would evaluate text in a template."""
    script = "\n".join(asset(f"player/{name}") for name in _SCRIPTS) + asset("player/mount.js")
    template = asset("player/player.html").replace('data-kind="text"', f'data-kind="{kind}"')
    return gr.HTML("", html_template=template, js_on_load=script, apply_default_css=False)


class Feed:
    """JSON lines that only grow. Gradio sends just the new part, and a player that missed some catches up."""

    def __init__(self) -> None:
        self.text = ""
        self.add("open", id=uuid4().hex)

    def add(self, kind: str, **fields: Any) -> "Feed":
        line = json.dumps({"type": kind, **fields}, separators=(",", ":"))
        self.text += line.replace("<", "\\u003c") + "\n"  # Gradio warns of anything like a script tag
        return self

    async def follow(self, job: Job, heading: Callable[[Trace], dict[str, Any]]) -> AsyncGenerator[str, None]:
        """The feed, each time that it may have grown. `heading` is called once, when the run begins."""
        status = None
        try:
            async with aclosing(job.updates(_BATCH_SECONDS)) as updates:
                async for frames in updates:
                    if job.trace and frames and frames[0].step == 0:
                        settings = {name: v for name, v in job.trace.settings.items() if name not in PICTURES}
                        self.add("start", settings=settings, model=job.trace.model, **heading(job.trace))
                    if frames:
                        self.add("frames", frames=[_frame(frame.delta) for frame in frames])
                    if job.status != status:
                        status = job.status
                        self.add(
                            "status", stage=status.stage, message=status.message, fraction=status.fraction
                        )
                    yield self.text
        except PlaygroundError as error:
            yield self.add("error", message=str(error)).text
        else:
            yield self.add("done", reason=job.trace.finish_reason if job.trace else "cancelled").text


def _frame(delta: Delta) -> dict[str, Any]:
    occasional = {
        "pictures": delta.pictures and delta.pictures._asdict(),
        "unblurred": [pictures._asdict() for pictures in delta.unblurred],
        "warnings": delta.warnings,
        "result": delta.pictures and delta.finish_reason,
    }
    return {name: value for name, value in occasional.items() if value} | {
        "elapsed": round(delta.elapsed, 4),
        "span": delta.span,
        "end": delta.end,
        "passes": delta.forward_passes,
        "tokens": delta.completion_tokens,
        "text": delta.text,
        "cells": [
            (position, c.state, c.piece, c.confidence and round(c.confidence, 3), c.guess, c.rule, c.marker)
            for position, c in delta.cells
        ],
    }
