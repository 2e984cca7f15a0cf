"""The picture that a run starts from, with its mask, or one that goes with a prompt."""

from typing import Any, Literal

import gradio as gr

from playground import data_uris
from playground.bundled import asset
from playground.traces.decoding import turn_to_decode
from playground.traces.image_files import on_white, open_picture, pixels_in

# The picture travels with each run, so a large one is reduced first.
_LONGEST_SIDE = 1536
_MOST_LOSSLESS_PIXELS = 1024 * 1024


def picture_editor(invitation: str, visible: Literal["hidden", False]) -> gr.HTML:
    template, script = asset("starting-picture.html"), asset("upload.js") + asset("starting-picture.js")
    return gr.HTML(
        {},
        html_template=template.replace("INVITATION", invitation),
        js_on_load=script,
        apply_default_css=False,
        visible=visible,
        crops=False,
    )


def editor_value(file: Any) -> dict[str, Any]:
    """The server reads the file, so that the browser paints on the very picture that the model will see."""
    with turn_to_decode(pixels_in(file)):
        picture = on_white(open_picture(file))
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if picture.width * picture.height <= _MOST_LOSSLESS_PIXELS:
        return {"image": data_uris.from_image(picture), "mask": None}
    return {"image": data_uris.from_image(picture, "jpeg", quality=95), "mask": None}
