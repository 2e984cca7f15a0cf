"""The turns of a chat. They are read from the run on show, so a model is never sent what is not shown."""

from playground.engines.loading.known_models import SUDOKU
from playground.frames import Trace
from playground.ui.stage import Stage

Messages = list[dict[str, str]]


def next_messages(stage: Stage, typed: str, may_be_an_echo: bool) -> Messages:
    """An empty prompt repeats the last turn.

    So does an echo: a double click sends the prompt again before the box has emptied.
    """
    shown, turn = stage.last, _message("user", typed)
    if shown is None or stage.origin == "demonstration" or not is_chat(shown):
        return [turn]
    _, earlier, prompt = taken_apart(shown)
    if not typed.strip() or (may_be_an_echo and typed == prompt):
        return [*earlier, _message("user", prompt)]
    # A file's last prompt is in the box, to be sent again or changed.
    # A turn that was stopped before its first word would only teach the model to say nothing.
    if stage.origin == "file" or not shown.text:
        return [*earlier, turn]
    return [*earlier, _message("user", prompt), _message("assistant", shown.text), turn]


def is_chat(trace: Trace) -> bool:
    return not trace.settings.get("canvas") and trace.made_with.get("family") != SUDOKU.family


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
