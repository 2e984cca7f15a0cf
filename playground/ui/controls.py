"""Widgets built from the settings' descriptions, and how they follow a model's defaults."""

import json
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

import gradio as gr

from playground.settings.description import Control

Values = Mapping[Any, Any]  # an event's inputs, by component
Updates = dict[Any, Any]  # an event's outputs, by component

# For every event of the page: no gradio_client endpoint, no spinner, and a second press is not dropped.
PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "trigger_mode": "multiple"}
_EXAMPLE_SCHEMA = '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}'


def widget(control: Control, default: Any, slider_top: float | None = None) -> Any:
    """A slider's top may lie below the setting's limit, so that the usual values are easy to hit."""
    common: dict[str, Any] = {"label": control.label, "info": control.help, "interactive": True}
    common["value"] = to_widget(control, default)
    if control.kind == "boolean":
        return gr.Checkbox(**common)
    if control.kind == "choice":
        if len(control.choices) > 4:
            return gr.Dropdown(list(control.choices), **common)
        return gr.Radio(list(control.choices), elem_classes="segmented", **common)
    if control.name == "rule":  # the choices come with the model, and a trace may name another
        return gr.Dropdown([common["value"]], allow_custom_value=True, **common)
    if control.kind == "array":
        return gr.Textbox(**common, placeholder=r"One a line; \n is a line break", max_lines=4, lines=2)
    if control.name == "json_schema":
        return gr.Textbox(**common, placeholder=_EXAMPLE_SCHEMA, lines=4, max_lines=16)
    if control.kind in ("string", "object"):
        return gr.Textbox(**common)
    if control.can_be_off or control.name.endswith("seed"):
        return gr.Textbox(**common, placeholder="off" if control.can_be_off else "random", max_lines=1)
    assert control.low is not None and control.high is not None
    step = 1 if control.kind == "integer" else 0.05
    return gr.Slider(control.low, slider_top or control.high, step=step, buttons=[], **common)


def to_widget(control: Control, value: Any) -> Any:
    if control.kind == "object" and not isinstance(value, str):
        return (
            json.dumps(value, ensure_ascii=False)
            if value or (value is not None and control.name == "json_schema")
            else ""
        )
    if control.kind == "array":
        return "\n".join(text.replace("\n", r"\n") for text in value)
    if control.can_be_off or control.name.endswith("seed"):
        return "" if value in ("off", None) else str(value)
    return "" if value is None and control.kind == "string" else value


def from_widget(control: Control, value: Any) -> Any:
    if control.kind == "array":
        return [line.replace(r"\n", "\n") for line in (value or "").splitlines() if line]
    if control.can_be_off or control.name.endswith("seed"):
        return (value or "").strip() or ("off" if control.can_be_off else None)
    return value


def tell(toast: Callable[[str], None], message: str) -> None:
    toast(escape(message))  # Gradio shows it as HTML


def applied(values: Values, updates: Updates) -> Values:
    """The inputs that the next event will have, once the browser has these outputs."""
    changed = dict(values)
    for component, update in updates.items():
        if not (isinstance(update, dict) and update.get("__type__") == "update"):
            changed[component] = update
        elif "value" in update:
            changed[component] = update["value"]
    return changed
