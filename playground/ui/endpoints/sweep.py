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
from playground.lab.sweep.queued import QueuedSweep, offered_kind
from playground.serving.service import Service
from playground.settings.images import PICTURES
from playground.settings.signatures import with_settings
from playground.ui.endpoints.arguments import (
    FIRST_TEXT_KEYWORDS,
    LATER_TEXT_KEYWORDS,
    errors_for_the_client,
    keywords,
)
from playground.ui.uploads import uploaded

# The whole grid is compared with the last one for each message, so quick runs travel together.
_BATCH_SECONDS = 0.2


async def begin_sweep(
    service: Service, prompt: Any, vary: Any, settings: Mapping[str, Any], **more: Any
) -> QueuedSweep:
    """Planning reads files and may ask the hub, so it stays off the event loop."""
    kind_of = partial(offered_kind, service)
    plan = await asyncio.to_thread(plan_sweep, prompt, vary, settings, kind_of=kind_of, **more)
    return QueuedSweep(service, plan)


async def states(queued: QueuedSweep) -> AsyncGenerator[dict[str, Any], None]:
    """The sweep as plain data, each time that it has changed. The last has the CSV too."""
    sweep, status, sent_at = queued.sweep, None, 0.0
    async with aclosing(queued.updates()) as updates:
        async for _ in updates:
            if monotonic() - sent_at >= _BATCH_SECONDS:
                if sweep.status != status:
                    status, state = sweep.status, sweep.to_dict()
                sent_at = monotonic()
                yield state  # unchanged too: Gradio notices a client that has left only between yields
    yield sweep.to_dict() | {"csv": await asyncio.to_thread(sweep.to_csv)}


def add_sweep_endpoint(service: Service) -> None:
    arguments = (
        {
            "prompt": str | None,
            "vary": dict[str, Any] | None,
            "prompts": list[Any] | gr.FileData | None,
            "expected": str | list[str] | None,
            "fill": bool | None,
            "model": str | None,
            "quantization": str | None,
            "kind": str | None,
        }
        | FIRST_TEXT_KEYWORDS
        | keywords("image")
        | LATER_TEXT_KEYWORDS
    )

    @with_settings(arguments)
    async def sweep(*values: Any) -> AsyncIterator[dict[str, Any]]:
        """Vary one or two settings, as in vary={"steps": [4, 8]}. The last result has the CSV too."""
        given = dict(zip(arguments, values, strict=False))
        with errors_for_the_client():
            if isinstance(given.get("prompts"), str):  # a client may not name the server's files
                raise PlaygroundError("prompts must be a list, or handle_file(path).", "prompts")
            given |= {name: uploaded(given.get(name), name) for name in ("prompts", *PICTURES)}
            prompt, vary = given.pop("prompt", None) or "", given.pop("vary", None)
            more = {name: given.pop(name, None) for name in ("prompts", "expected", "fill", "kind")}
            async with aclosing(states(await begin_sweep(service, prompt, vary, given, **more))) as updates:
                async for state in updates:
                    yield state

    gr.api(sweep, api_name="sweep")
