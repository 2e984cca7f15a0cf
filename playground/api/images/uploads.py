"""An edit's files as settings. They stay packed, since a request may wait long in the queue."""

from typing import Any

from playground import data_uris
from playground.errors import PlaygroundError
from playground.traces.decoding import turn_to_decode
from playground.traces.image_files import (
    check_mask_size,
    may_be_transparent,
    open_picture,
    pixels_in,
    transparent_part,
)


def check_headers(image: bytes | str, mask: bytes | str | None = None) -> None:
    pixels_in(image)
    if mask is not None:
        check_mask_size(mask, image)


def as_settings(image: bytes | str, mask: bytes | str | None = None) -> dict[str, Any]:
    """OpenAI marks what to repaint by transparency alone: the mask's, or else the image's."""
    file, setting = (image, "image") if mask is None else (mask, "mask")
    marked = None
    if may_be_transparent(file, setting):
        with turn_to_decode(pixels_in(file, setting)):
            if part := transparent_part(open_picture(file, setting)):
                marked = data_uris.from_image(part, compress_level=1)
    if mask is not None and marked is None:
        message = "The mask marks nothing. Send a PNG that is transparent where the image is to be repainted."
        raise PlaygroundError(message, "mask")
    return {"image": image, "mask": marked}
