"""A PNG may name one colour as transparent, at any depth."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from playground import data_uris
from playground.traces.image_files import on_white, open_picture


def keyed_png(depth, colour_type, row, key):
    """Two pixels. Pillow writes few of these forms."""
    chunks = {
        b"IHDR": struct.pack(">2I5B", 2, 1, depth, colour_type, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(key)}H", *key),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def with_a_profile():
    picture = Image.frombytes("RGB", (2, 1), b"abcdef")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return data_uris.from_image(picture, transparency=tuple(b"abc"), icc_profile=profile)


@pytest.mark.parametrize(
    "file",
    [
        keyed_png(1, 0, bytes([0b10_000000]), [1]),
        keyed_png(2, 0, bytes([0b10_01_0000]), [2]),
        keyed_png(4, 0, b"\x73", [7]),
        keyed_png(8, 0, b"\x70\x30", [0x70]),
        keyed_png(16, 0, b"\x70\x01\x70\x02", [0x7001]),
        keyed_png(16, 2, b"aabbccddeeff", [0x6161, 0x6262, 0x6363]),
        with_a_profile(),
    ],
    ids=["1", "2", "4", "8", "16", "16 in colour", "profile"],
)
def test_the_key_is_transparent(file):
    assert open_picture(file).getchannel("A").tobytes() == b"\x00\xff"


def test_a_deep_grey_file_keeps_its_transparent_half():
    picture = open_picture(Path(__file__).parents[1] / "data" / "grey-key.png")
    assert picture.getchannel("A").histogram()[0] == 8


def test_a_picture_of_several_bands_is_put_on_white_whole():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1100, 1000, 4), np.uint8))
    whole = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    assert on_white(picture).tobytes() == whole.convert("RGB").tobytes()
