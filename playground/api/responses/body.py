"""The body of /v1/responses, and the chat that it means."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from playground.api.text.bodies import ChatBody, Switch, TextBody
from playground.api.text.chat import chat_body
from playground.engines.text.messages import Message
from playground.errors import PlaygroundError

SPELLINGS = {
    "messages": "input",
    "response_format": "text.format",
    "verbosity": "text.verbosity",
    "reasoning_effort": "reasoning.effort",
}
_LOGPROBS = "message.output_text.logprobs"


class _Text(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: dict[str, Any] | None = None
    verbosity: str | None = None


class _Reasoning(BaseModel):
    """A summary may be asked for. The reasoning itself is sent, and its summary is empty."""

    effort: str | None = None


class ResponseBody(TextBody):
    input: str | list[Any] = Field(description="Text, or a list of items.")
    instructions: str | None = Field(None, description="A system message for this response alone.")
    previous_response_id: str | None = Field(None, description="Go on from a response that you were given.")
    store: bool | None = Field(None, description="Keep it in memory for previous_response_id. On by default.")
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    max_tool_calls: int | None = Field(None, description="Of built-in tools, which there are none of.")
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    include: list[str] | None = None
    top_logprobs: int | None = None
    metadata: dict[str, str] | None = None
    truncation: Literal["disabled"] | None = None
    background: Literal[False] | None = None
    stream_options: dict[str, Switch] | None = None

    def as_chat(self, conversation: list[Message]) -> ChatBody:
        extra, text = self.model_extra or {}, self.text or _Text()
        for name in extra.keys() & (ChatBody.model_fields.keys() | {"conversation", "prompt"}):
            if extra[name] is not None:
                raise PlaygroundError(f"{name} is not supported on this route. Leave it out.", name)
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        tools, choice = self._tools_and_choice()
        own = {
            "messages": [*system, *conversation],
            "tools": tools,
            "tool_choice": choice,
            "response_format": _response_format(text.format),
            "verbosity": text.verbosity,
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "logprobs": _LOGPROBS in (self.include or ()),
        }
        same = ("model", "quantization", "stream", "parallel_tool_calls", "top_logprobs")
        own |= {name: getattr(self, name) for name in same}
        return chat_body(extra | {name: value for name, value in own.items() if value is not None})

    def echo(self) -> dict[str, Any]:
        """What a response repeats of its request."""
        text = self.text or _Text()
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "store": self.store is not False,
            "tools": self.tools or [],
            "tool_choice": self.tool_choice or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "text": {"format": text.format or {"type": "text"}},
            "reasoning": {"effort": self.reasoning and self.reasoning.effort, "summary": None},
            "max_output_tokens": (self.model_extra or {}).get("max_output_tokens"),
            "metadata": self.metadata or {},
            "truncation": "disabled",
        }

    def _tools_and_choice(self) -> tuple[list[dict[str, Any]], Any]:
        tools = self.tools or []
        for index, tool in enumerate(tools):
            if tool.get("type") != "function":
                message = (
                    f"tools[{index}] has the type {tool.get('type')!r:.80}. Only functions are supported."
                )
                raise PlaygroundError(message, "tools")
        choice = self.tool_choice
        match choice:
            case {"type": "function", "name": str(name)}:
                choice = {"type": "function", "function": {"name": name}}
            case {"type": "allowed_tools", "mode": "auto" | "required" as choice, "tools": list(allowed)}:
                names = [one.get("name") for one in allowed if isinstance(one, dict)]
                tools = [tool for tool in tools if tool.get("name") in names]
            case dict():
                shapes = 'none, auto, required, {"type": "function", "name": ...} or allowed_tools'
                raise PlaygroundError(f"tool_choice must be {shapes}; got {choice!r:.80}.", "tool_choice")
        return [{"type": "function", "function": tool} for tool in tools], choice


def _response_format(given: dict[str, Any] | None) -> dict[str, Any] | None:
    match given:
        case None | {"type": "text" | "json_object"}:
            return given
        case {"type": "json_schema", "schema": dict()}:
            return {"type": "json_schema", "json_schema": given}
    shapes = '{"type": "text"}, {"type": "json_object"} or {"type": "json_schema", "schema": ...}'
    raise PlaygroundError(f"text.format must be {shapes}; got {given!r:.80}.", "text.format")
