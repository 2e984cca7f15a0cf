"""POST /v1/messages, and its count of tokens."""

from fastapi import APIRouter, Request, Response

from playground.api.anthropic.body import SPELLINGS, MessagesBody
from playground.api.anthropic.events import MessageEvents
from playground.api.errors import anthropic_envelope
from playground.api.models import choose_model
from playground.api.runs import Runs
from playground.api.sse import STREAMS, EventStream, json_response
from playground.api.text.bodies import ChatBody
from playground.api.text.chat import begin_chat, read_chat, spelt_as
from playground.engines.base import CountRequest
from playground.serving.backend import Backend


def anthropic_router(backend: Backend) -> APIRouter:
    router = APIRouter(tags=["Text"])

    async def as_chat(body: MessagesBody, http: Request) -> ChatBody:
        if not body.leaves_thinking_to_the_model:
            return body.as_chat(can_think=False)
        model = await Runs.describe(backend, http, choose_model(backend, http, body.model, body.quantization))
        return body.as_chat("thinking" in model.controls)

    @router.post("/v1/messages", responses=STREAMS)
    async def create_message(body: MessagesBody, http: Request) -> Response:
        """Answer a conversation, as Anthropic does. Any text setting may be added to the body."""
        with spelt_as(SPELLINGS):
            reply = await begin_chat(backend, http, await as_chat(body, http))
        events = MessageEvents(reply)
        if body.stream:
            return EventStream(reply.runs, events.stream(), anthropic_envelope, named=True)
        return json_response(await events.whole())

    @router.post("/v1/messages/count_tokens")
    async def count_message_tokens(body: MessagesBody, http: Request) -> dict[str, int]:
        """How many tokens the model would read, even if they exceed its context. It costs no pass."""
        with spelt_as(SPELLINGS):
            call, messages, tools = await read_chat(backend, http, await as_chat(body, http))
            runs = await call.submit([CountRequest(messages, tools.constrain(await call.settings()))])
        [trace] = await runs.finish()
        return {"input_tokens": trace.prompt_tokens}

    return router
