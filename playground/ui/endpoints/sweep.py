"""The /sweep endpoint for gradio_client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from functools import partial
from time import monotonic
from typing import Any

import gradio as gr

from playground.errors import PlaygroundError
from playground.lab.sweep.plan import plan_sweep
from playground.lab.sweep.runner import SweepRunner
from playground.lab.sweep.venues import MAX_RUNS, kind_on_the_server, on_the_server
from playground.serving.backend import Backend
from playground.settings.images import PICTURES
from playground.settings.signatures import with_settings
from playground.ui.endpoints.arguments import (
    EDITION,
    described_as,
    errors_for_the_client,
    keywords,
    take_edition,
)
from playground.ui.uploads import uploaded
from playground.ui.visitors import caller

# The whole grid is compared with the last one for each message, so quick runs travel together.
BATCH_SECONDS = 0.2

_OWN_ARGUMENTS = {
    "prompt": str | None,
    "vary": dict[str, Any] | None,
    "prompts": list[Any] | gr.FileData | None,
    "expected": str | list[str] | None,
    "fill": bool | None,
    "model": str | None,
    "quantization": str | None,
    "kind": str | None,
    "columns": dict[str, Any] | None,
    "template": str | None,
    "shots": int | None,
    "limit": int | None,
    "scorer": str | None,
    "raw": bool | None,
    **EDITION,
    "encoding": str | None,
    "variants": dict[str, Any] | None,
}


async def begin_sweep(
    backend: Backend, prompt: Any, vary: Any, settings: Mapping[str, Any], **more: Any
) -> SweepRunner:
    """Planning reads files and may ask the hub, so it stays off the event loop."""
    more |= {"kind_of": partial(kind_on_the_server, backend, caller()), "most_runs": MAX_RUNS}
    edition = take_edition(more)
    plan = await asyncio.to_thread(plan_sweep, prompt, vary, settings, **more)
    return on_the_server(backend, caller(), plan, edition)


async def paced(queued: SweepRunner) -> AsyncGenerator[bool, None]:
    """Runs the sweep, and yields a few times a second whether it has changed.

    Callers should yield either way, since Gradio notices a client that has left only between yields.
    """
    status, sent_at = None, 0.0
    async with aclosing(queued.updates()) as updates:
        async for sweep in updates:
            if monotonic() - sent_at >= BATCH_SECONDS:
                has_changed, status = sweep.status != status, sweep.status
                yield has_changed
                sent_at = monotonic()


async def states(queued: SweepRunner) -> AsyncGenerator[dict[str, Any], None]:
    """The sweep as plain data, each time that it has changed. The last has the CSV too."""
    sweep = queued.sweep
    async with aclosing(paced(queued)) as ticks:
        async for has_changed in ticks:
            if has_changed:
                state = sweep.to_dict()
            yield state
    yield await asyncio.to_thread(lambda: sweep.to_dict() | {"csv": sweep.to_csv()})


def add_sweep_endpoint(backend: Backend) -> None:
    arguments = _OWN_ARGUMENTS | keywords("text") | keywords("image")

    @with_settings(arguments)
    async def sweep(*values: Any) -> AsyncIterator[dict[str, Any]]:
        """Score prompts, and vary up to two settings, as in vary={"steps": [4, 8]}. The CSV comes last."""
        given = dict(zip(arguments, values, strict=False))
        with errors_for_the_client():
            if isinstance(given.get("prompts"), str):  # a client may not name the server's files
                raise PlaygroundError("prompts must be a list, or handle_file(path).", "prompts")
            given |= {name: uploaded(given.get(name), name) for name in ("prompts", *PICTURES)}
            more = {name: given.pop(name, None) for name in _OWN_ARGUMENTS}
            prompt, vary = more.pop("prompt") or "", more.pop("vary")
            given |= {name: more.pop(name) for name in ("model", "quantization")}
            async with aclosing(states(await begin_sweep(backend, prompt, vary, given, **more))) as updates:
                async for state in updates:
                    yield state

    gr.api(described_as(sweep, dict[str, Any])(sweep), api_name="sweep")
