"""Reads pictures as people have them, and writes PNG files that carry their settings."""

import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from playground import data_uris
from playground.errors import PlaygroundError
from playground.traces import a1111, comfyui
from playground.traces.decoding import turn_to_decode

MAX_BYTES = 50_000_000
MAX_PIXELS = 64_000_000  # above any phone's usual photo
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_ACCEPTED = "Give a PNG, JPEG, WebP, AVIF, GIF, BMP or TIFF file."
_SETTINGS_KEY = "diffusion-playground"
_BAND = 2**20  # pixels


def open_picture(file: Any, setting: str = "image") -> Image.Image:
    """An upright RGBA picture from a PIL image, bytes, a data URI or a Path.

    Text is never taken for a path or an address, since it may come from the network.
    """
    with _explained(setting):
        image = _unread(file, setting)
        with turn_to_decode(image.width * image.height):
            if image is file:  # the caller's own, which must stay as it is
                image = ImageOps.exif_transpose(image)
            else:
                ImageOps.exif_transpose(_with_scaled_key(image), in_place=True)
            upright = _in_srgb(_in_eight_bits(image))
    upright.info = {}
    return upright


def pixels_in(file: Any, setting: str = "image") -> int:
    """From the header alone. What `open_picture` would refuse there is refused."""
    with _explained(setting):
        return prod(_unread(file, setting).size)


def may_be_transparent(file: Any, setting: str = "image") -> bool:
    with _explained(setting):
        return _unread(file, setting).has_transparency_data


def check_mask_size(mask: Any, image: Any) -> None:
    """From the headers, which do not say which way up the pictures are."""
    with _explained("image"):
        size = _unread(image, "image").size
    with _explained("mask"):
        own = _unread(mask, "mask").size
    if sorted(own) != sorted(size):
        raise _other_size(own, size)


def on_white(picture: Image.Image) -> Image.Image:
    """In bands, so that a large picture is held twice and not four times."""
    flat, rows = Image.new("RGB", picture.size), max(_BAND // picture.width, 1)
    for top in range(0, picture.height, rows):
        band = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        flat.paste(
            Image.alpha_composite(Image.new("RGBA", band.size, "white"), band).convert("RGB"), (0, top)
        )
    return flat


def transparent_part(picture: Image.Image) -> Image.Image | None:
    """White where the picture is more transparent than not, if it is anywhere."""
    part = picture.getchannel("A").point(lambda alpha: 255 * (alpha < 128))
    return part if part.getbbox() else None


def open_mask(file: Any, size: tuple[int, int]) -> Image.Image:
    """White where to repaint: the mask's transparent part, or else its white part."""
    picture = open_picture(file, "mask")
    if picture.size != size:
        raise _other_size(picture.size, size)
    mask = transparent_part(picture) or picture.convert("L").point(lambda level: 255 * (level >= 128))
    if not mask.getbbox():
        raise PlaygroundError(
            "The mask marks nothing. Make the part to repaint white, or transparent.", "mask"
        )
    return mask


def png_with_settings(image: Image.Image, settings: Mapping[str, Any], parameters: str | None = None) -> str:
    """`parameters` says the same in AUTOMATIC1111's way, for other programs."""
    text = PngImagePlugin.PngInfo()
    text.add_text(_SETTINGS_KEY, json.dumps(settings))
    if parameters:
        text.add_text(a1111.KEY, parameters)
    return data_uris.from_image(image, pnginfo=text, compress_level=3)


def saved_settings(file: Any) -> dict[str, Any] | None:
    """What `png_with_settings` wrote, unchecked, or what applies of another program's, or None."""
    saved = _saved(file)
    return saved.settings if saved else None


def unrestored_settings(file: Any) -> list[str]:
    """What another program wrote that has no counterpart here, as "Clip skip: 2"."""
    saved = _saved(file)
    return saved.rest if saved else []


def _saved(file: Any) -> a1111.Parameters | None:
    with suppress(
        PlaygroundError, OSError, ValueError, KeyError, RecursionError, Image.DecompressionBombError
    ):
        image = _open(_content(file, "image"))
        texts = image.info
        if _SETTINGS_KEY not in texts:
            others = [texts.get(a1111.KEY), texts.get(comfyui.KEY), *_exif_texts(image)]
            return next(
                filter(None, (read(text) for text in others for read in (comfyui.read, a1111.read))), None
            )
        settings = json.loads(texts[_SETTINGS_KEY])
        return a1111.Parameters(settings, []) if isinstance(settings, dict) else None
    return None


def _exif_texts(image: Image.Image) -> list[str]:
    """JPEG, WebP and AVIF have no text chunks, so programs put the same texts in EXIF."""
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):
        exif.load(image.info.get("exif", b""))
    comment = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, b"")
    if isinstance(comment, bytes):
        text, encoding = comment[8:], "utf-8"  # eight bytes name its character set
        if comment.startswith(b"UNICODE"):  # in either byte order, and the settings' names are ASCII
            encoding = "utf-16-le" if "Steps" in text.decode("utf-16-le", "replace") else "utf-16-be"
        comment = text.decode(encoding, "replace").strip("\0\ufeff")
    return [comment, str(exif.get(ExifTags.Base.Model, "")).removeprefix(f"{comfyui.KEY}:")]


@contextmanager
def _explained(setting: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        message = f"The {setting} must have from 1 to {MAX_PIXELS:,} pixels. Scale it down."
        raise PlaygroundError(message, setting) from None
    except UnidentifiedImageError:
        raise PlaygroundError(f"The {setting} is not a picture. {_ACCEPTED}", setting) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise PlaygroundError(f"The {setting} is cut short or damaged ({error}).", setting) from None


def _other_size(own: tuple[int, int], size: tuple[int, int]) -> PlaygroundError:
    sizes = f"{size[0]}x{size[1]}; got {own[0]}x{own[1]}"
    return PlaygroundError(f"The mask must have the image's size, {sizes}.", "mask")


def _unread(file: Any, setting: str) -> Image.Image:
    image = file if isinstance(file, Image.Image) else _open(_content(file, setting))
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _open(content: bytes) -> Image.Image:
    """Reads the header alone."""
    Image.init()
    return Image.open(BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])


def _content(file: Any, setting: str) -> bytes:
    if isinstance(file, PathLike):
        try:
            with Path(file).expanduser().open("rb") as opened:
                file = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise PlaygroundError(
                f"The {setting} {file} cannot be read: {error.strerror}.", setting
            ) from None
    elif isinstance(file, str) and file.startswith("data:"):
        with suppress(ValueError):
            file = data_uris.to_bytes(file)
    if not isinstance(file, bytes):
        raise PlaygroundError(f"{setting} must be a file or a base64 data URI; got {file!r:.80}.", setting)
    if len(file) > MAX_BYTES:
        raise PlaygroundError(
            f"The {setting} is larger than {MAX_BYTES // 10**6} MB. Scale it down.", setting
        )
    return file


def _with_scaled_key(image: Image.Image) -> Image.Image:
    """Pillow brings a PNG's pixels to eight bits, but not the colour that stands for transparent."""
    if isinstance(image, PngImagePlugin.PngImageFile) and image.tile and "transparency" in image.info:
        stored, key = str(image.tile[0][3]), image.info["transparency"]
        if stored in ("L;2", "L;4"):
            image.info["transparency"] = key * 255 // (2 ** int(stored[-1]) - 1)
        elif stored == "RGB;16B":
            image.info["transparency"] = tuple(level >> 8 for level in key)
    return image


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep greys to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels, key = np.array(image, dtype=np.float32), image.info.get("transparency")
    opaque = levels != key if isinstance(key, int) else None
    np.nan_to_num(levels, copy=False)
    white = 65535 if image.mode.startswith("I;16") else 1 if levels.max() <= 1 else 255
    white = max(white, 65535) if levels.max() > 255 else white
    levels *= 255 / white
    grey = Image.fromarray(levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8))
    if opaque is not None:
        grey.putalpha(Image.fromarray(opaque))
    return grey


def _in_srgb(image: Image.Image) -> Image.Image:
    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        if "transparency" in image.info:  # the key names a colour as it is before the profile
            image = image.convert("RGBA")
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        with suppress(ImageCms.PyCMSError):  # with a broken profile, the plain values are the best there is
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode=mode) or image
    return image.convert("RGBA")
