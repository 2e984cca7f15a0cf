"""POST /v1/responses."""

from fastapi import APIRouter, Request, Response

from playground.api.responses.body import SPELLINGS, ResponseBody
from playground.api.responses.events import ResponseEvents
from playground.api.responses.items import messages_of
from playground.api.responses.store import ResponseStore, holder_of
from playground.api.sse import STREAMS, Event, EventStream, json_response
from playground.api.text.chat import begin_chat, spelt_as
from playground.serving.backend import Backend


def responses_router(backend: Backend) -> APIRouter:
    router, store = APIRouter(tags=["Text"], responses=STREAMS), ResponseStore()

    @router.post("/v1/responses")
    async def create_response(body: ResponseBody, http: Request) -> Response:
        """Answer a text or a list of items. Any text setting may be added to the body."""
        holder = holder_of(http)
        earlier = store.conversation(holder, body.previous_response_id) if body.previous_response_id else []
        given = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
        given = store.resolved(holder, given)
        with spelt_as(SPELLINGS):
            reply = await begin_chat(backend, http, body.as_chat(messages_of(earlier) + messages_of(given)))

        def keep(response: Event) -> None:
            if response["store"]:
                store.keep(holder, response["id"], [*earlier, *given], response["output"])

        events = ResponseEvents(reply, body, keep)
        if body.stream:
            return EventStream(reply.runs, events.stream(), events.failure, named=True)
        await reply.runs.finish()
        *_, last = [event async for event in events.stream() if event]
        return json_response(last["response"])

    return router
