"""/generate, with Diffulex's events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from uuid import uuid4

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from playground.api.errors import envelope
from playground.api.runs import Runs
from playground.api.sse import STREAMS, Event, EventStream
from playground.api.text.bodies import GenerateBody
from playground.api.text.canvas import StreamedCanvas
from playground.api.text.runs import TextCall
from playground.frames import Frame
from playground.serving.backend import Backend


def generate_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Text"], responses=STREAMS)

    @router.post("/generate")
    async def generate(body: GenerateBody, http: Request) -> Response:
        """Run a prompt of text or token ids. A stream sends snapshots of the canvas, or what it commits."""
        call = TextCall(backend, http, body)
        runs = await call.begin([(body.prompt, await call.settings())], raw=body.raw)
        run_id = f"gen-{uuid4().hex}"
        if not body.stream:
            await runs.finish()
            return JSONResponse(_final(runs, run_id))

        def failed(error: Exception) -> Event:
            return {"event": "error", "id": run_id, "message": envelope(error)["error"]["message"]}

        return EventStream(runs, _events(runs, run_id, appending=body.stream_mode == "block_append"), failed)

    return router


async def _events(runs: Runs, run_id: str, appending: bool) -> AsyncGenerator[Event | None, None]:
    canvas, sent = StreamedCanvas(), 0
    async with aclosing(runs.frames()) as frames:
        async for item in frames:
            if item is None:
                yield None
                continue
            frame, delta = item[1], item[1].delta
            canvas.apply(frame)
            progress = {"id": run_id, "nfe": delta.forward_passes, "finished": bool(delta.finish_reason)}
            if not appending:
                yield _snapshot(frame, canvas) | progress
            elif delta.text or delta.finish_reason:
                # Tokens wait for their text, which is held back while it could be the start of a stop string.
                tokens = canvas.token_ids[sent : canvas.settled]
                yield {
                    "event": "append",
                    "token_offset": sent,
                    "text": delta.text,
                    "token_ids": tokens,
                } | progress
                sent += len(tokens)
            else:
                yield None
    yield _final(runs, run_id)


def _snapshot(frame: Frame, canvas: StreamedCanvas) -> Event:
    tokens = canvas.token_ids
    return {
        "event": "buffer_snapshot",
        "token_offset": 0,
        "absolute_start": 0,
        "absolute_end": len(tokens),
        "text": frame.text if frame.delta.finish_reason else canvas.text,
        "token_ids": tokens,
    }


def _final(runs: Runs, run_id: str) -> Event:
    [trace] = runs.traces
    last = trace.frames[-1]
    cells = last.cells
    return trace.summary() | {
        "event": "final",
        "id": run_id,
        "model": runs.model,
        "token_ids": [cell.token_id for cell in cells[: last.delta.end] if cell.rule != "unused"],
        "nfe": last.delta.forward_passes,
        "full_text": "".join(cell.marker or cell.piece for cell in cells),
        "full_token_ids": [cell.token_id for cell in cells],
    }
