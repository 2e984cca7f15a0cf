"""The turns of a chat. They are read from the run on show, so a model is never sent what is not shown."""

from playground.engines.text.messages import Message, says_something, text_of
from playground.traces.feed import given_text, is_puzzle
from playground.traces.trace import Trace
from playground.ui.screen import Screen


def user_turn(typed: str, picture: str | None) -> Message:
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": typed}]
    return {"role": "user", "content": parts if picture else typed}


def next_messages(screen: Screen, turn: Message, may_be_an_echo: bool) -> list[Message]:
    """An empty turn repeats the last one.

    So does an echo: a double click sends the prompt again before the box has emptied.
    """
    shown = screen.last
    if shown is None or screen.origin == "demonstration" or not is_chat(shown):
        return [turn]
    _, asked = taken_apart(shown)
    is_the_last = text_of(turn) == last_prompt(shown)
    if not says_something(turn) or (is_the_last and (may_be_an_echo or screen.origin == "file")):
        return asked
    # The new turn replaces the last one if that came from a file, whose prompt the user has just edited, or
    # if it was stopped before its first word, which would only teach the model to say nothing.
    if screen.origin == "file" or not shown.text:
        return [*asked[:-1], turn]
    return [*asked, {"role": "assistant", "content": shown.text}, turn]


def is_chat(trace: Trace) -> bool:
    return not given_text(trace) and not is_puzzle(trace)


def with_instruction(instruction: str, messages: list[Message]) -> list[Message]:
    is_wanted = instruction.strip() and any(map(says_something, messages))
    return [{"role": "system", "content": instruction}, *messages] if is_wanted else messages


def taken_apart(trace: Trace) -> tuple[str, list[Message]]:
    """A trace's system message, and its other messages. Token ids have neither."""
    if isinstance(trace.prompt, str):
        return "", [user_turn(trace.prompt, None)]
    messages = [message for message in trace.prompt if isinstance(message, dict)]
    instruction = text_of(messages.pop(0)) if messages and messages[0]["role"] == "system" else ""
    return instruction, messages


def typed_for(trace: Trace) -> str:
    """What was in the prompt box."""
    return given_text(trace) or last_prompt(trace)


def last_prompt(trace: Trace) -> str:
    return "".join(map(text_of, taken_apart(trace)[1][-1:]))


def prompts_of(trace: Trace) -> list[str]:
    return [text_of(message) for message in taken_apart(trace)[1] if message["role"] == "user"]
