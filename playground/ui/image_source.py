"""The picture that a run starts from, with its mask, and files dropped on the page."""

from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from playground import data_uris
from playground.bundled import asset
from playground.errors import PlaygroundError
from playground.traces.image_files import on_white, open_picture

# The picture travels with each run, so a large one is reduced first.
_LONGEST_SIDE = 1536
_MOST_LOSSLESS_PIXELS = 1024 * 1024


def source_editor() -> gr.HTML:
    template, script = asset("source.html"), asset("upload.js") + asset("source.js")
    return gr.HTML({}, html_template=template, js_on_load=script, apply_default_css=False, visible="hidden")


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


def source_value(file: Any) -> dict[str, Any]:
    """The server reads the file, so that the browser paints on the very picture that the model will see."""
    picture = on_white(open_picture(file))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if picture.width * picture.height <= _MOST_LOSSLESS_PIXELS:
        return {"image": data_uris.from_image(picture), "mask": None}
    return {"image": data_uris.from_image(picture, "jpeg", quality=95), "mask": None}
