"""The turns of one chat."""

from dataclasses import dataclass, field

from playground.frames import Trace

Messages = list[dict[str, str]]


@dataclass
class Conversation:
    asked: Messages = field(default_factory=list)  # all that the last run was given, but for a system message
    answer: Trace | None = None

    @property
    def last_prompt(self) -> str | None:
        return self.asked[-1]["content"] if self.answer else None

    def next_messages(self, prompt: str) -> Messages:
        """An empty prompt repeats the last turn."""
        if self.answer is None:
            return [*self.asked, _message("user", prompt)]
        if not prompt.strip():
            return self.asked
        # A turn that was stopped before its first word would only teach the model to say nothing.
        earlier = (
            [*self.asked, _message("assistant", self.answer.text)] if self.answer.text else self.asked[:-1]
        )
        return [*earlier, _message("user", prompt)]


def with_instruction(instruction: str, messages: Messages) -> Messages:
    has_prompt = any(message["content"].strip() for message in messages)
    return [_message("system", instruction), *messages] if instruction.strip() and has_prompt else messages


def taken_apart(trace: Trace) -> tuple[str, Messages, str]:
    """A trace's system message, earlier turns and last prompt. Token ids have none of them."""
    if isinstance(trace.prompt, str):
        return "", [], trace.prompt
    messages = [message for message in trace.prompt if isinstance(message, dict)]
    instruction = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
    return instruction, messages[:-1], messages[-1]["content"] if messages else ""


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}
