"""Chat messages as plain data: text, pictures, tools and their calls."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.errors import PlaygroundError
from playground.traces.image_files import on_white, open_picture

MAX_CHARACTERS = 2_000_000
MAX_MESSAGES = 4096
MAX_PICTURES = 16
_LONGEST_SIDE = 2048  # more than the model sees, and a bound on what a trace holds
_ROLES = ("system", "user", "assistant", "tool")

Message = dict[str, Any]


def checked_text(text: str, name: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise PlaygroundError(f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.", name)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise PlaygroundError(f"{name} is not valid Unicode at character {error.start}.", name) from None
    return text


def checked_messages(given: Sequence[Any], takes_pictures: bool = False) -> list[Message]:
    """A message's content is text, unless it has pictures. Then it is a list of text and image parts."""
    if len(given) > MAX_MESSAGES:
        raise _refusal(f"There are {len(given):,} messages; the limit is {MAX_MESSAGES:,}.")
    messages = [_checked(message) for message in given]
    checked_text("".join(map(text_of, messages)), "messages")
    if any(message.get("prefix") for message in messages[:-1]):
        raise _refusal("Of the messages, only the last can be continued.")
    parts = list(_picture_parts(messages))
    if parts and not takes_pictures:
        raise _refusal("This model reads only text. Leave the pictures out of the messages.")
    if len(parts) > MAX_PICTURES:
        raise _refusal(f"The messages have {len(parts):,} pictures; the limit is {MAX_PICTURES}.")
    for part in parts:
        part["image"] = _embedded(part["image"])
    return messages


def text_of(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)


def says_something(message: Message) -> bool:
    return not isinstance(message["content"], str) or bool(message["content"].strip())


def pictures_in(messages: Sequence[Message]) -> list[Image]:
    return [_opened(part["image"]) for part in _picture_parts(messages)]


def tools_in(messages: Sequence[Message]) -> list[Any]:
    return [tool for message in messages for tool in message.get("tools", ())]


def with_tools_as_text(messages: Sequence[Message]) -> list[Message]:
    """For a model whose template knows nothing of tools."""
    plain = []
    for message in messages:
        before = [f"Tools: {_json([t['function'] for t in message['tools']])}"] if "tools" in message else []
        after = [_json(call["function"]) for call in message.get("tool_calls", ())]
        role, content = message["role"], message["content"]
        if role == "tool":
            role, before = "user", [*before, "The tool returned:"]
        if isinstance(content, str):
            content = "\n".join(filter(None, [*before, content, *after]))
        else:
            content = [*map(_text_part, before), *content, *map(_text_part, after)]
        plain.append({"role": role, "content": content})
    return plain


def _checked(message: Any) -> Message:
    content = message.get("content") if isinstance(message, Mapping) else None
    if isinstance(message, Mapping) and content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str | list | tuple) or message.get("role") not in _ROLES:
        needs = f"a role ({', '.join(_ROLES)}) and text as its content"
        raise _refusal(f"A message needs {needs}; got {message!r:.120}.")
    checked = {"role": message["role"], "content": content if isinstance(content, str) else _parts(content)}
    for name in ("tools", "tool_calls"):
        if message.get(name):
            checked[name] = _functions(message[name], name)
    if message["role"] == "tool":
        names = [name for name in ("tool_call_id", "name") if isinstance(message.get(name), str)]
        checked |= {name: checked_text(message[name], "messages") for name in names}
    if message.get("prefix") is True:
        if (
            message["role"] != "assistant"
            or "tool_calls" in checked
            or not isinstance(checked["content"], str)
        ):
            raise _refusal("Of the messages, only one with the assistant's text can be continued.")
        checked["prefix"] = True
    return checked


def _parts(content: Sequence[Any]) -> str | list[dict[str, Any]]:
    """OpenAI's parts, or transformers'."""
    parts: list[dict[str, Any]] = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)}:
                parts.append(_text_part(text))
            case (
                {"type": "image", "image": picture}
                | {"type": "image", "url": picture}
                | {"type": "image_url", "image_url": {"url": picture} | str(picture)}
            ):
                parts.append({"type": "image", "image": picture})
            case _:
                kinds = '{"type": "text", "text": ...} or {"type": "image_url", "image_url": {"url": ...}}'
                raise _refusal(f"A part of the messages must be {kinds}; got {part!r:.80}.")
    return parts if any("image" in part for part in parts) else text_of({"content": parts})


def _functions(given: Any, name: str) -> list[dict[str, Any]]:
    """Tools or calls, in OpenAI's shape. Templates expect a call's arguments as an object."""
    try:
        entries: list[dict[str, Any]] = json.loads(checked_text(_json(given), "messages"))
        for function in [entry["function"] for entry in entries]:
            if not isinstance(function["name"], str):
                raise TypeError
            if name == "tool_calls" and isinstance(arguments := function.get("arguments") or "{}", str):
                function["arguments"] = json.loads(arguments)
        checked_text(_json(entries), "messages")
    except (TypeError, KeyError, ValueError, RecursionError):
        shape = '{"type": "function", "function": {"name": ...}}, with any arguments as JSON'
        raise _refusal(f"{name} in the messages must be a list of {shape}; got {given!r:.80}.") from None
    return entries


def _picture_parts(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if not isinstance(message["content"], str):
            yield from (part for part in message["content"] if "image" in part)


def _embedded(picture: Any) -> str:
    if not isinstance(picture, str):
        return data_uris.from_image(_opened(picture))
    if not picture.startswith("data:"):
        cure = "a base64 data URI, or from Python a PIL image or a pathlib.Path"
        raise _refusal(
            f"A picture in the messages must be {cure}. No address is fetched; got {picture!r:.80}."
        )
    return picture if data_uris.EMBEDDED.fullmatch(picture) else data_uris.from_image(_opened(picture))


def _opened(picture: Any) -> Image:
    try:
        opened = open_picture(picture, "picture")
    except PlaygroundError as error:
        raise _refusal(f"messages: {error}") from None
    opened.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return on_white(opened)


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _refusal(message: str) -> PlaygroundError:
    return PlaygroundError(message, "messages")
