"""What a chat request's tools ask of its run."""

import json
from dataclasses import dataclass, replace
from typing import Any

from playground.api.text.bodies import ChatBody, Function, NamedTool, Tool
from playground.api.text.tool_calls import CallReader
from playground.engines.base import ModelInfo
from playground.errors import PlaygroundError

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_MOST_COMPILED_TOGETHER = 8


@dataclass(frozen=True)
class ToolUse:
    offered: tuple[Tool, ...] = ()  # to the model
    required: tuple[Tool, ...] = ()  # the answer is a call to one of these
    several: bool = True
    warning: str | None = None

    @classmethod
    def of(cls, body: ChatBody, model: ModelInfo) -> "ToolUse":
        tools, choice = tuple(body.tools or ()), body.tool_choice
        several = body.parallel_tool_calls is not False
        if isinstance(choice, NamedTool):
            return cls(tools, tuple(t for t in tools if t.function.name == choice.function.name), several)
        if choice == "required":
            return cls(tools, tools, several)
        if not model.takes_tools:
            cause = "This model's chat template has no tools, so this is a plain answer"
            return cls(warning=f"{cause}. With tool_choice required, or a named tool, the answer is a call.")
        return cls() if choice == "none" else cls(tools, several=several)

    def shown(self) -> list[dict[str, Any]]:
        return [tool.model_dump(exclude_none=True) for tool in self.offered]

    def reader(self) -> CallReader | None:
        return CallReader(self.shown(), self.several) if self.offered else None

    def are_too_many(self, settings: dict[str, Any]) -> bool:
        """Whether one automaton for all of them would be slow, so that a run should first pick the name."""
        constrained = self.required or (self.offered if "json_schema" in settings else ())
        return len(constrained) > _MOST_COMPILED_TOGETHER

    def check_each(self) -> None:
        """So that a refusal does not depend on which tool the model picks."""
        from playground.sampling.constraints.schemas import translate

        for tool in self.required or self.offered:
            try:
                translate(_any_of((tool,)))
            except PlaygroundError as error:
                raise PlaygroundError(
                    f"The tool {tool.function.name} cannot be enforced. {error}", "tools"
                ) from None

    def without_arguments(self) -> "ToolUse":
        def bare(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
            return tuple(Tool(type="function", function=Function(name=tool.function.name)) for tool in tools)

        return replace(self, offered=bare(self.offered), required=bare(self.required))

    def narrowed_to(self, answer: str) -> "ToolUse":
        """To the tool that this answer calls, or else to none."""
        names = [call["function"]["name"] for call in CallReader(self.shown(), False).read(answer, True)[1]]
        picked = tuple(tool for tool in self.offered if tool.function.name in names)
        return replace(self, offered=picked, required=picked)

    def constrain(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A required call replaces any other constraint. Otherwise a schema is widened to allow a call."""
        if self.required:
            return settings | {
                "json_schema": _any_of(self.required),
                "regex": None,
                "choices": [],
                "stop": [],
            }
        if self.offered and "json_schema" in settings:
            return settings | {"json_schema": _any_of(self.offered, settings["json_schema"])}
        return settings


def check_tool_choice(body: ChatBody) -> None:
    names, choice = [tool.function.name for tool in body.tools or ()], body.tool_choice
    if choice == "required" and not names:
        raise PlaygroundError("tool_choice is required, and there are no tools. Send some.", "tool_choice")
    if isinstance(choice, NamedTool) and choice.function.name not in names:
        message = f"tool_choice must name one of the tools, {names!r:.200}; got {choice.function.name!r:.80}."
        raise PlaygroundError(message, "tool_choice")


def _any_of(tools: tuple[Tool, ...], answer: dict[str, Any] | None = None) -> dict[str, Any]:
    parts: dict[str, Any] = {}

    def reference(schema: dict[str, Any]) -> dict[str, str]:
        """The schema moves into the larger one, and its own references move with it."""
        name = f"part{len(parts)}"
        parts[name] = json.loads(json.dumps(schema).replace('"$ref": "#', f'"$ref": "#/$defs/{name}'))
        return {"$ref": f"#/$defs/{name}"}

    branches: list[dict[str, Any]] = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool.function.name},
                "arguments": reference({"type": "object", **(tool.function.parameters or _NO_ARGUMENTS)}),
            },
            "required": ["name", "arguments"],
        }
        for tool in tools
    ]
    return {"anyOf": branches + ([] if answer is None else [reference(answer)]), "$defs": parts}
