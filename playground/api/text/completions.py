"""OpenAI's chat and legacy completions, and Mistral's route for filling in the middle."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from playground.api.runs import Runs
from playground.api.sse import STREAMS, EventStream
from playground.api.text.bodies import ChatBody, CompletionBody, OpenAIBody
from playground.api.text.fields import CEILINGS
from playground.api.text.infill import Infill
from playground.api.text.replies import ChatReply, CompletionReply, InfillReply, Reply
from playground.api.text.runs import TextCall
from playground.api.text.tools import ToolUse, check_tool_choice
from playground.errors import PlaygroundError
from playground.serving.service import Service


def completions_router(service: Service) -> APIRouter:
    router = APIRouter(tags=["Text"], responses=STREAMS)

    async def checked_call(body: ChatBody | CompletionBody, http: Request) -> TextCall:
        _check_streaming(body)
        call = TextCall(service, http, body, body.alternatives or 0)
        if body.alternatives is not None and not (await call.model()).info.gives_confidence:
            raise PlaygroundError("This model's runner does not report logprobs. Leave it out.", "logprobs")
        return call

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatBody, http: Request) -> Response:
        """Answer a conversation. Any text setting may be added to the body."""
        check_tool_choice(body)
        call, messages = await checked_call(body, http), body.conversation()
        tools = ToolUse.of(body, (await call.model()).info) if body.tools else ToolUse()
        if tools.offered:
            messages[0]["tools"] = tools.shown()
        try:
            runs = await call.begin([(messages, tools.constrain(await call.settings()))], body.n or 1)
        except PlaygroundError as error:
            if tools.required and error.setting == "json_schema":
                raise PlaygroundError(
                    f"tool_choice asks for a call to one of the tools: {error}", "tools"
                ) from None
            raise
        return await _respond(ChatReply(runs, body, tools))

    @router.post("/v1/completions")
    async def create_completion(body: CompletionBody, http: Request) -> Response:
        """Continue a text, or fill the hole before `suffix` or between <fim_prefix> markers."""
        call = await checked_call(body, http)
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
        call = await checked_call(body, http)
        infills = [Infill(prompt, body.suffix or "", body.min_tokens or 1) for prompt in body.prompt]
        return await _respond(InfillReply(await _begin_infills(call, body, infills), body, infills))

    return router


def _check_streaming(body: OpenAIBody) -> None:
    # Without a stream, diffusing asks for the finished text, which is what the plain reply holds.
    if body.frames and not body.stream:
        raise PlaygroundError("frames are sent only in a stream. Add stream: true.", "frames")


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
    # A hole as long as the ceiling does not fit, so the model chooses a shorter one.
    return await _begin_infills(call, body, [replace(one, fewest=1) for one in infills])


async def _respond(reply: Reply[Any]) -> Response:
    if reply.body.stream:
        return EventStream(reply.runs, reply.chunks())
    await reply.runs.finish()
    return JSONResponse(reply.whole())
