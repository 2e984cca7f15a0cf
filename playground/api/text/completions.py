"""OpenAI's chat and legacy completions."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from playground.api.sse import STREAMS, EventStream
from playground.api.text.bodies import ChatBody, CompletionBody, OpenAIBody
from playground.api.text.replies import ChatReply, CompletionReply, Reply
from playground.api.text.runs import begin_text
from playground.errors import PlaygroundError
from playground.serving.service import Service

_HOLE_LENGTH = 16  # OpenAI's default for max_tokens


def completions_router(service: Service) -> APIRouter:
    router = APIRouter(tags=["Text"], responses=STREAMS)

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatBody, http: Request) -> Response:
        """Answer a conversation. Any text setting may be added to the body."""
        _check_streaming(body)
        messages = [message.plain() for message in body.messages]
        runs = await begin_text(service, http, body, [messages], body.n or 1)
        return await _respond(ChatReply(runs, body))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionBody, http: Request) -> Response:
        """Continue a text, or with `suffix` fill the hole between two."""
        _check_streaming(body)
        if body.echo and not all(isinstance(prompt, str) for prompt in body.prompt):
            raise PlaygroundError("echo needs the prompt as text, not as token ids.", "echo")
        infill = partial(_infill, suffix=body.suffix)
        try:
            runs = await begin_text(service, http, body, body.prompt, body.n or 1, raw=True, adjust=infill)
        except PlaygroundError as error:
            if body.suffix and error.setting == "canvas":
                raise PlaygroundError(f"suffix: {error}", "suffix") from None
            raise
        return await _respond(CompletionReply(runs, body))

    return router


def _check_streaming(body: OpenAIBody) -> None:
    # Without a stream, diffusing asks for the finished text, which is what the plain reply holds.
    if body.frames and not body.stream:
        raise PlaygroundError("frames are sent only in a stream. Add stream: true.", "frames")


def _infill(settings: dict[str, Any], suffix: str | None) -> dict[str, Any]:
    if not suffix:
        return settings
    if "canvas" in settings or "[MASK" in suffix:
        message = "suffix makes one hole, so it cannot hold [MASK] or go with canvas. Send canvas alone."
        raise PlaygroundError(message, "suffix")
    return settings | {"length": None, "canvas": f"[MASK*{settings.get('length', _HOLE_LENGTH)}]{suffix}"}


async def _respond(reply: Reply[Any]) -> Response:
    if reply.body.stream:
        return EventStream(reply.runs, reply.chunks())
    await reply.runs.finish()
    return JSONResponse(reply.whole())
