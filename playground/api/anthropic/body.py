"""The body of /v1/messages, and the chat that it means."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from playground.api.text.bodies import ChatBody, TextBody
from playground.api.text.chat import chat_body
from playground.engines.text.messages import MAX_MESSAGES, Message
from playground.errors import PlaygroundError

SPELLINGS = {"response_format": "output_config.format", "continue_final_message": "messages"}
_BLOCKS = "a text, image, tool_use, tool_result or thinking block, or a document of plain text"
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class _Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str | list[Any]


class _Tool(BaseModel):
    type: Literal["custom"] | None = Field(None, description="Anthropic's own tools are not supported.")
    name: str
    description: str | None = None
    input_schema: dict[str, Any]


class _ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Format(BaseModel):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] = Field(alias="schema")


class _Output(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: _Format | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class _Edit(BaseModel):
    type: str = Field(pattern="^clear_thinking_", description="Earlier thinking is never shown to the model.")


class _Context(BaseModel):
    edits: list[_Edit] = []


class MessagesBody(TextBody):
    messages: list[_Turn] = Field(min_length=1, max_length=MAX_MESSAGES)
    system: str | list[Any] | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: _Output | None = None
    context_management: _Context | None = None
    cache_control: dict[str, Any] | None = None

    @property
    def leaves_thinking_to_the_model(self) -> bool:
        match (self.model_extra or {}).get("thinking"):
            case {"type": "adaptive"}:
                return True
            case None:
                return bool(self.output_config and self.output_config.effort)
        return False

    def as_chat(self, can_think: bool) -> ChatBody:
        extra, output = dict(self.model_extra or {}), self.output_config or _Output()
        for name in extra.keys() & ChatBody.model_fields.keys():
            raise PlaygroundError(f"{name} is not supported on this route. Leave it out.", name)
        messages = [{"role": "system", "content": _parts(self.system, "system")}] if self.system else []
        for index, turn in enumerate(self.messages):
            messages += _messages(turn, f"messages[{index}].content")
        goes_on = messages[-1]["role"] == "assistant"
        if self.leaves_thinking_to_the_model:
            extra["thinking"] = (can_think and not (goes_on or output.format or self._forces_a_call)) or None
        if output.format:
            extra["response_format"] = {
                "type": "json_schema",
                "json_schema": {"schema": output.format.json_schema},
            }
        own = {"model": self.model, "quantization": self.quantization, "stream": self.stream}
        return chat_body(
            extra | own | self._tool_fields() | {"messages": messages, "continue_final_message": goes_on}
        )

    @property
    def _forces_a_call(self) -> bool:
        return bool(self.tool_choice and self.tool_choice.type in ("any", "tool"))

    def _tool_fields(self) -> dict[str, Any]:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in self.tools or ()
        ]
        choice = self.tool_choice or _ToolChoice(type="auto")
        return {
            "tools": [{"type": "function", "function": function} for function in functions],
            "tool_choice": _CHOICES.get(choice.type)
            or {"type": "function", "function": {"name": choice.name}},
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
        }


def _messages(turn: _Turn, place: str) -> list[Message]:
    """Each of a turn's tool results is a message of its own."""
    if isinstance(turn.content, str):
        return [dict(turn)]
    results, calls, parts = [], [], []
    for index, block in enumerate(turn.content):
        match block:
            case {"type": "thinking" | "redacted_thinking"}:
                pass  # as in a chat, the model does not see its earlier reasoning
            case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": dict(arguments)}:
                function = {"name": name, "arguments": json.dumps(arguments)}
                calls.append({"id": call_id, "type": "function", "function": function})
            case {"type": "tool_result", "tool_use_id": str(call_id)}:
                failure = _parts("The tool failed.", place) if block.get("is_error") else []
                content = failure + _parts(block.get("content") or [], f"{place}[{index}].content")
                results.append({"role": "tool", "tool_call_id": call_id, "content": content})
            case _:
                parts.append(_part(block, f"{place}[{index}]"))
    own = {"role": turn.role, "content": parts, "tool_calls": calls}
    return [*results, own] if parts or calls or not results else results


def _parts(content: Any, place: str) -> list[dict[str, Any]]:
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return [_part(block, f"{place}[{index}]") for index, block in enumerate(blocks)]


def _part(block: Any, place: str) -> dict[str, Any]:
    match block:
        case {"type": "text", "text": str(text)} | {
            "type": "document",
            "source": {"type": "text", "data": str(text)},
        }:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"type": "base64", "media_type": str(kind), "data": str(data)}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return {"type": "image_url", "image_url": {"url": url}}
    raise PlaygroundError(f"{place} must be {_BLOCKS}; got {block!r:.80}.", place.partition("[")[0])
