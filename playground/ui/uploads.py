"""Files that are dropped on the page, or sent by gradio_client."""

from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from playground.bundled import asset
from playground.errors import PlaygroundError


def drop_target() -> gr.HTML:
    script = asset("upload.js") + asset("drop.js")
    return gr.HTML(html_template="", js_on_load=script, apply_default_css=False, elem_classes="drop-target")


def uploaded(value: Any, setting: str = "image") -> Any:
    """The path of an upload. A client may name those files and no others; anything else passes as it is."""
    if not isinstance(value, dict):
        return value
    path = Path(str(value.get("path"))).resolve()
    if not path.is_relative_to(Path(get_upload_folder()).resolve()):
        raise PlaygroundError(f"{setting} must be handle_file(path) or a data URI.", setting)
    return path
