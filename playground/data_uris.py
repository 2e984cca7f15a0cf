"""Pictures as text, which is how frames hold them: immutable, compressed, and ready for JSON and the page."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from io import BytesIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

# Anything else could make a browser fetch from elsewhere, or a rerun open a path.
EMBEDDED = re.compile(r"data:image/(png|jpeg|webp);base64,[A-Za-z0-9+/=]*")


def from_image(image: Image, format: str = "png", **options: Any) -> str:
    file = BytesIO()
    image.save(file, format, **options)
    return f"data:image/{format};base64,{b64encode(file.getvalue()).decode()}"


def to_bytes(uri: str) -> bytes:
    return b64decode(uri.rpartition(",")[2])


def to_image(uri: str) -> Image:
    import PIL.Image

    image = PIL.Image.open(BytesIO(to_bytes(uri)))
    image.load()
    return image
