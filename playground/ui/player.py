"""The player as a Gradio component, and a job's frames on their way to it."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

import gradio as gr

from playground.bundled import asset
from playground.engines.base import Kind
from playground.frames import Trace
from playground.serving.jobs import Job
from playground.traces.feed import Feed, player_markup, player_script

# Gradio's cost is by the message, so frames that come faster than this travel together.
BATCH_SECONDS = 0.06


def player(kind: Kind = "text", tools: Sequence[str] = ()) -> gr.HTML:
    """The template is constant and the values are only data: Gradio would evaluate text in a template."""
    return gr.HTML(
        "",
        html_template=player_markup(kind, tools),
        js_on_load=player_script() + asset("player/mount.js"),
        apply_default_css=False,
        inspection={},
        download={},
    )


async def follow(feed: Feed, job: Job, on_start: Callable[[Trace], object]) -> AsyncGenerator[str, None]:
    """The feed, each time that it may have grown."""
    status = None
    async with aclosing(job.updates(BATCH_SECONDS)) as updates:
        async for frames in updates:
            if job.trace and frames and frames[0].step == 0:
                on_start(job.trace)
                feed.start(job.trace)
            if frames:
                feed.frames(frames)
            if job.status != status:
                status = job.status
                feed.add("status", stage=status.stage, message=status.message, fraction=status.fraction)
            yield feed.text
