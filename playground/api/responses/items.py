"""From OpenAI's input items to a chat's messages."""

import json
from typing import Any

from playground.engines.text.messages import MAX_MESSAGES, Message
from playground.errors import PlaygroundError

_ITEMS = "a message, function_call, function_call_output or reasoning item"
_PARTS = "input_text, output_text, input_json, or input_image with an image_url"


def messages_of(items: str | list[Any], name: str = "input") -> list[Message]:
    """An answer's text and calls are separate items, and become one message."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if len(items) > MAX_MESSAGES:
        raise PlaygroundError(f"{name} has {len(items):,} items; the limit is {MAX_MESSAGES:,}.", name)
    messages: list[Message] = []
    for index, item in enumerate(items):
        if not (message := _message(item, f"{name}[{index}]")):
            continue
        last = messages[-1] if messages else {}
        if message["role"] == last.get("role") == "assistant" and "tool_calls" in message | last:
            last["content"] = [*last["content"], *message["content"]]
            last["tool_calls"] = [*last.get("tool_calls", ()), *message.get("tool_calls", ())]
        else:
            messages.append(message)
    return messages


def parts_of(content: Any, place: str) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise _must_be(place, "text or a list of parts", content)
    return [_part(part, f"{place}[{index}]") for index, part in enumerate(content)]


def _message(item: Any, place: str) -> Message | None:
    match item:
        case {"type": "reasoning"}:
            return None  # as in a chat, the model does not see its earlier reasoning
        case {
            "type": "function_call",
            "call_id": str(call_id),
            "name": str(name),
            "arguments": str(arguments),
        }:
            return _call(call_id, name, arguments)
        case {"type": "custom_tool_call", "call_id": str(call_id), "name": str(name), "input": str(text)}:
            return _call(call_id, name, json.dumps({"input": text}))
        case {
            "type": "function_call_output" | "custom_tool_call_output",
            "call_id": str(call_id),
            "output": result,
        }:
            return {"role": "tool", "tool_call_id": call_id, "content": parts_of(result, f"{place}.output")}
        case {"role": "user" | "assistant" | "system" | "developer" as role, "content": content}:
            role = "system" if role == "developer" else role
            return {"role": role, "content": parts_of(content, f"{place}.content")}
    raise _must_be(place, _ITEMS, item)


def _call(call_id: str, name: str, arguments: str) -> Message:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": [], "tool_calls": [call]}


def _part(part: Any, place: str) -> dict[str, Any]:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)} | {
            "type": "refusal",
            "refusal": str(text),
        }:
            return {"type": "text", "text": text}
        case {"type": "input_json", "data": dict() | list() as data}:
            return {"type": "text", "text": json.dumps(data, ensure_ascii=False)}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url}}
    raise _must_be(place, _PARTS, part)


def _must_be(place: str, accepted: str, value: Any) -> PlaygroundError:
    return PlaygroundError(f"{place} must be {accepted}; got {value!r:.80}.", place.partition("[")[0])
