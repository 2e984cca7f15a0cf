"""Settings that clients send in shapes of their own."""

from collections.abc import Callable
from typing import Any

from playground.errors import PlaygroundError

_BARRED = 100.0  # an end penalty that no stop token survives
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_THINKS = {"enabled": True, "adaptive": True, "disabled": False}


def _ignore_eos(value: Any) -> dict[str, Any]:
    if not isinstance(value, bool):
        raise _must_be("ignore_eos", "true or false", value)
    return {"eos_penalty": _BARRED} if value else {}


def _stop(value: Any) -> dict[str, Any]:
    return {
        "stop": [s for s in value if s != ""] if isinstance(value, list) else [] if value == "" else value
    }


def _logit_bias(value: Any) -> dict[str, Any]:
    return {} if value in ([], {}) else {"logit_bias": value}


def _response_format(value: Any) -> dict[str, Any]:
    match value:
        case {"type": "text"}:
            return {}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} | {
            "type": "json_object",
            "schema": dict(schema),
        }:
            return {"json_schema": schema}
        case {"type": "json_object"}:
            return {"json_schema": {"type": "object"}}
    shapes = (
        '{"type": "text"}, {"type": "json_object"} or {"type": "json_schema", "json_schema": {"schema": ...}}'
    )
    raise _must_be("response_format", shapes, value)


def _thinking(value: Any) -> dict[str, Any]:
    """Also as Anthropic and DeepSeek spell it."""
    match value:
        case {"type": str(kind)} if kind in _THINKS:
            return {"thinking": _THINKS[kind]}
    return {"thinking": value}


def _reasoning_effort(value: Any) -> dict[str, Any]:
    if value not in _EFFORTS:
        raise _must_be("reasoning_effort", f"one of {', '.join(_EFFORTS)}", value)
    return {"thinking": value != "none"}


def _reasoning(value: Any) -> dict[str, Any]:
    """OpenRouter's."""
    match value:
        case {"enabled": bool(enabled)}:
            return {"thinking": enabled}
        case {"effort": effort} if effort in _EFFORTS:
            return _reasoning_effort(effort)
    raise _must_be("reasoning", '{"enabled": true or false} or {"effort": ...}', value)


def _chat_template_kwargs(value: Any) -> dict[str, Any]:
    if not (isinstance(value, dict) and value.keys() <= {"enable_thinking", "thinking"}):
        raise _must_be("chat_template_kwargs", '{"enable_thinking": true or false}', value)
    return {"thinking": value.get("enable_thinking", value.get("thinking"))}


def _must_be(name: str, accepted: str, value: Any) -> PlaygroundError:
    return PlaygroundError(f"{name} must be {accepted}; got {value!r:.80}.", name)


# From a field's value to the settings that it means.
READERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "ignore_eos": _ignore_eos,
    "stop": _stop,
    "logit_bias": _logit_bias,
    "response_format": _response_format,
    "thinking": _thinking,
    "reasoning_effort": _reasoning_effort,
    "reasoning": _reasoning,
    "chat_template_kwargs": _chat_template_kwargs,
}
