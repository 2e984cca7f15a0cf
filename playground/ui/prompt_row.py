"""The parts of the row that every tab starts its runs from."""

from typing import Any

import gradio as gr


def prompt_box(label: str = "Prompt", **options: Any) -> gr.Textbox:
    return gr.Textbox(
        label=label, container=False, max_lines=8, min_width=240, elem_classes="prompt-box", **options
    )


def start_and_stop(title: str = "Generate") -> tuple[gr.Button, gr.Button]:
    return (
        gr.Button(title, variant="primary", scale=0, min_width=128),
        gr.Button("Stop", scale=0, min_width=72),
    )
