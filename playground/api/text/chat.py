"""The one request behind chat completions, and behind the routes that are translated to them."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fastapi import Request
from pydantic import ValidationError

from playground.api.errors import invalid_field
from playground.api.text.bodies import ChatBody
from playground.api.text.logprobs import Token
from playground.api.text.replies import ChatReply
from playground.api.text.runs import TextCall
from playground.api.text.tool_calls import Call
from playground.api.text.tools import ToolUse, check_tool_choice
from playground.engines.text.messages import Message
from playground.errors import PlaygroundError
from playground.serving.backend import Backend


@dataclass
class Passage:
    """A stretch of an answer that is of one kind. A call comes whole, with its arguments as the text."""

    kind: Literal["reasoning", "text", "call"]
    call: Call = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Change(NamedTuple):
    what: Literal["start", "more", "end"]
    passage: Passage
    text: str = ""
    tokens: tuple[Token, ...] = ()
    is_last: bool = False


async def begin_chat(backend: Backend, http: Request, body: ChatBody) -> ChatReply:
    call, messages, tools = await read_chat(backend, http, body)
    settings, n = await call.settings(), body.n or 1
    try:
        if tools.are_too_many(settings):
            return await _begin_with_a_name(call, body, messages, tools)
        runs = await call.begin([(messages, tools.constrain(settings))], n)
    except PlaygroundError as error:
        if tools.required and error.setting == "json_schema":
            raise PlaygroundError(
                f"tool_choice asks for a call to one of the tools: {error}", "tools"
            ) from None
        raise
    return ChatReply(runs, body, tools)


async def _begin_with_a_name(
    call: TextCall, body: ChatBody, messages: list[Message], tools: ToolUse
) -> ChatReply:
    """A first run picks among the tools' names, so that only one tool's arguments have to be compiled."""
    await asyncio.to_thread(tools.check_each)
    settings = await call.settings()
    picks = await (
        await call.begin([(messages, tools.without_arguments().constrain(settings))], body.n or 1)
    ).finish()
    asked = [
        (messages, tools.narrowed_to(pick.text).constrain(settings) | {"seed": pick.settings.seed})
        for pick in picks
    ]
    return ChatReply(await call.begin(asked), body, tools, sum(pick.usage.forward_passes for pick in picks))


async def read_chat(
    backend: Backend, http: Request, body: ChatBody
) -> tuple[TextCall, list[Message], ToolUse]:
    check_tool_choice(body)
    call, messages = await TextCall.checked(backend, http, body), body.conversation()
    tools = ToolUse.of(body, (await call.model()).info) if body.tools else ToolUse()
    if tools.offered:
        messages[0]["tools"] = tools.shown()
    return call, messages, tools


def chat_body(fields: Mapping[str, Any]) -> ChatBody:
    try:
        return ChatBody.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise invalid_field(error.errors()[0], error.errors()[0]["loc"]) from None


@contextmanager
def spelt_as(names: Mapping[str, str]) -> Iterator[None]:
    """Errors name a chat's field as the client's own route does."""
    try:
        yield
    except PlaygroundError as error:
        if (chats := error.setting or "") not in names:
            raise
        message = str(error)
        message = names[chats] + message.removeprefix(chats) if message.startswith(chats) else message
        raise type(error)(message, names[chats]) from None


async def changes(reply: ChatReply) -> AsyncGenerator[Change | None, None]:
    """The answer as passages that start, grow and end in turn. None marks a moment with nothing new."""
    current: Passage | None = None
    waiting: list[Token] = []  # a token's text may be held back, since it could begin a call
    async with aclosing(reply.parts()) as parts:
        async for said in parts:
            waiting += said.tokens
            new = [(Passage("reasoning"), said.reasoning), (Passage("text"), said.text or "")]
            new += [(Passage("call", call), call["function"]["arguments"]) for call in said.calls]
            for passage, text in filter(lambda one: one[1], new):
                if not current or current.kind != passage.kind or passage.call:
                    if current:
                        yield Change("end", current)
                    current = passage
                    yield Change("start", current)
                tokens = () if passage.kind == "reasoning" and said.text else tuple(waiting)
                del waiting[: len(tokens)]
                current.pieces.append(text)
                current.tokens += tokens
                yield Change("more", current, text, tokens)
            yield None
    if not current:  # clients read an empty answer as a text without characters
        yield Change("start", current := Passage("text"))
    yield Change("end", current, is_last=True)
