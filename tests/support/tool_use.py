"""A tool, a chat template that describes it, and what a served model was asked."""

import json
from typing import Literal

import openai
from pydantic import BaseModel, Field

from tests.support.servers import engine_of

TOOL_TEMPLATE = (
    "{% for t in tools or [] %}Tool {{ t.function.name }}\n{% endfor %}{% for m in messages %}{{ m.role }}: "
    "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}({{ c.function.arguments.level }})"
    "{% endfor %}\n\n{% endfor %}assistant: {% if enable_thinking %}<think>{% endif %}"
)


class Lamp(BaseModel):
    room: Literal["hall", "attic"]


class Dim(BaseModel):
    lamp: Lamp
    level: int = Field(ge=1, le=5)


DIM = openai.pydantic_function_tool(Dim, name="dim")
ARGUMENTS = {"lamp": {"room": "hall"}, "level": 3}
CALL = f"<tool_call>\n{json.dumps({'name': 'dim', 'arguments': ARGUMENTS})}\n</tool_call>"


def watched(server, monkeypatch):
    """The jobs that end from now on."""
    jobs = []
    monkeypatch.setattr(server.service, "on_finish", [jobs.append])
    return jobs


def prompt_seen(server, trace):
    return engine_of(server.backend)._set_up_again(trace, server.backend.caps).prompt.text
