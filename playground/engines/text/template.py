"""A tokenizer's chat template, and what it can do. That is found by trying it."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from playground.engines.text.messages import Message, tools_in, with_tools_as_text
from playground.errors import PlaygroundError

_SWITCHES = ("enable_thinking", "thinking")
_FAULTS = (TemplateError, TypeError, ValueError, AttributeError, RecursionError)  # a template is a program
_GREETING = [{"role": "user", "content": "Hi"}]
_TOOL = {"name": "a_probe", "description": "", "parameters": {"type": "object", "properties": {}}}


class ChatTemplate:
    def __init__(self, tokenizer: Any, keeps_own_default: bool) -> None:
        """Unless it keeps its own default, `enable_thinking` is off for a request that is silent on it."""
        self._tokenizer = tokenizer
        self._unasked = {} if keeps_own_default else {"enable_thinking": False}
        on, off = (self._tried(_GREETING, **dict.fromkeys(_SWITCHES, value)) for value in (True, False))
        self.can_think = on != off
        self.thinks = self.can_think and self._tried(_GREETING, **self._unasked) == on  # by default
        self.has_tools = "a_probe" in self._tried(_GREETING, tools=[{"type": "function", "function": _TOOL}])

    def places_pictures(self, spelling: str) -> bool:
        return spelling in self._tried([{"role": "user", "content": [{"type": "image"}]}])

    def render(self, messages: Sequence[Message], thinking: bool | None = None) -> str:
        unasked = thinking in (None, self.thinks)
        options: dict[str, Any] = dict(self._unasked) if unasked else dict.fromkeys(_SWITCHES, thinking)
        if self.has_tools:
            options["tools"] = tools_in(messages) or None
        # Some templates read a message's tools too, and would list them twice.
        shown = [{key: value for key, value in message.items() if key != "tools"} for message in messages]
        try:
            return self._apply(shown if self.has_tools else with_tools_as_text(messages), **options)
        except _FAULTS as error:
            message = f"The model's chat template refused these messages: {error}"
            raise PlaygroundError(message, "messages") from None

    def _tried(self, messages: Sequence[Message], **options: Any) -> str:
        try:
            return self._apply(messages, **options) if self._tokenizer.chat_template else ""
        except _FAULTS:
            return ""

    def _apply(self, messages: Sequence[Message], **options: Any) -> str:
        apply = self._tokenizer.apply_chat_template
        return str(apply(list(messages), tokenize=False, add_generation_prompt=True, **options))
