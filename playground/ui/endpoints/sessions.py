"""Keeps Gradio from handling a call of an endpoint as it does a visit to the page.

It would search each argument for files on the event loop, and keep the arguments and a copy of the page's
layout for 10,000 sessions. Over plain HTTP, each call is a session.
"""

from typing import Any

import gradio as gr
from gradio.block_function import BlockFunction
from gradio.state_holder import SessionState, StateHolder

_TAKE_NO_FILES = ("generate", "chat", "fork")
_SESSIONS_KEPT = 64  # one that is still in use is made again


def keep_calls_light(page: gr.Blocks) -> None:
    preprocess = page.preprocess_data

    async def read_arguments(
        block_fn: BlockFunction, inputs: list[Any], state: SessionState | None, explicit_call: bool = False
    ) -> Any:
        if block_fn.api_visibility != "public":
            return await preprocess(block_fn, inputs, state, explicit_call)
        _forget_old_calls(page.state_holder)
        if block_fn.api_name in _TAKE_NO_FILES:
            page.validate_inputs(block_fn, inputs)
            return inputs[: len(block_fn.inputs)]
        try:
            return await preprocess(block_fn, inputs, state, explicit_call)
        finally:
            if state:
                for block in block_fn.inputs:
                    state._update_value_in_config(block._id, None)

    page.preprocess_data = read_arguments  # type: ignore[method-assign]


def _forget_old_calls(sessions: StateHolder) -> None:
    """An open page has state of its own, and a call has none."""
    with sessions.lock:
        calls = [name for name, session in sessions.session_data.items() if not session.state_data]
        for name in calls[:-_SESSIONS_KEPT]:
            del sessions.session_data[name]
            sessions.time_last_used.pop(name, None)
