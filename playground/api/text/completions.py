"""OpenAI's chat and legacy completions, and Mistral's route for filling in the middle."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from playground.api.runs import Runs
from playground.api.sse import STREAMS, EventStream
from playground.api.text.bodies import ChatBody, CompletionBody
from playground.api.text.chat import begin_chat
from playground.api.text.fields import CEILINGS
from playground.api.text.infill import Infill
from playground.api.text.replies import CompletionReply, InfillReply, Reply
from playground.api.text.runs import TextCall
from playground.errors import PlaygroundError
from playground.serving.backend import Backend


def completions_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Text"], responses=STREAMS)

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatBody, http: Request) -> Response:
        """Answer a conversation. Any text setting may be added to the body."""
        return await _respond(await begin_chat(backend, http, body))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionBody, http: Request) -> Response:
        """Continue a text, or fill the hole before `suffix` or between <fim_prefix> markers."""
        call = await TextCall.checked(backend, http, body)
        if body.suffix:
            infills = [Infill(prompt, body.suffix, body.min_tokens or None) for prompt in body.prompt]
        else:
            infills = [Infill.from_markers(prompt, body.min_tokens) for prompt in body.prompt]
            # A model that cannot fill a canvas may have learnt these markers itself.
            if any(one.fewest for one in infills) and "canvas" not in (await call.model()).controls:
                infills = [Infill(prompt) for prompt in body.prompt]
        return await _respond(CompletionReply(await _begin_infills(call, body, infills), body, infills))

    @router.post("/v1/fim/completions")
    async def create_fim_completion(body: CompletionBody, http: Request) -> Response:
        """Fill the hole between `prompt` and `suffix`. The model chooses its length."""
        call = await TextCall.checked(backend, http, body)
        infills = [Infill(prompt, body.suffix or "", body.min_tokens or 1) for prompt in body.prompt]
        return await _respond(InfillReply(await _begin_infills(call, body, infills), body, infills))

    return router


async def _begin_infills(call: TextCall, body: CompletionBody, infills: list[Infill]) -> Runs:
    if body.echo and not all(isinstance(prompt, str) for prompt in body.prompt):
        raise PlaygroundError("echo needs the prompt as text, not as token ids.", "echo")
    if body.echo and body.alternatives is not None:
        raise PlaygroundError("The prompt's tokens have no logprobs. Leave echo or logprobs out.", "echo")
    if body.min_tokens and any(one.suffix is None for one in infills):
        raise PlaygroundError("min_tokens is the shortest hole before a suffix. Leave it out.", "min_tokens")
    settings = await call.settings()
    asked = [(one.prompt, one.apply(settings, call.fields.ceiling)) for one in infills]
    try:
        return await call.begin(asked, body.n or 1, raw=True)
    except PlaygroundError as error:
        if error.setting == "canvas" and any(one.suffix is not None for one in infills):
            raise PlaygroundError(f"suffix: {error}", "suffix") from None
        if not (error.setting in CEILINGS and body.suffix and infills[0].fewest is None):
            raise
    # A hole as long as the ceiling does not fit, so the model chooses among the shortest.
    return await _begin_infills(call, body, [replace(one, fewest=1) for one in infills])


async def _respond(reply: Reply[Any]) -> Response:
    if reply.body.stream:
        return EventStream(reply.runs, reply.chunks())
    await reply.runs.finish()
    return JSONResponse(reply.whole())
