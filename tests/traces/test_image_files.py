"""Pictures as people have them."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from playground import PlaygroundError
from playground.traces.image_files import on_white, open_mask, open_picture
from tests.support.pipelines import engine, left_half, photo, pixels, same

PICTURE = photo((37, 21))
GREY = PICTURE.convert("L")


def saved(image, format="PNG", **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def turned(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE.transpose(Image.Transpose.ROTATE_90), format, exif=exif, quality=100)


def claiming(width, height):
    content = bytearray(saved(PICTURE))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
UPLOADS = {
    "turned JPEG": (turned("JPEG"), PICTURE),
    "turned WebP": (turned("WEBP"), PICTURE),
    "alpha": (saved(Image.new("RGBA", (5, 3), (0, 0, 0, 0))), Image.new("RGB", (5, 3), "white")),
    "palette": (saved(PICTURE.quantize()), PICTURE),
    "transparent palette": (saved(Image.new("P", (5, 3)), transparency=0), Image.new("RGB", (5, 3), "white")),
    "grey": (saved(GREY), GREY),
    "grey with alpha": (saved(GREY.convert("LA")), GREY),
    "one bit": (saved(left_half().convert("1")), left_half()),
    "16-bit PNG": (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), GREY),
    "float TIFF": (saved(Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), "TIFF"), GREY),
    "CMYK": (saved(PICTURE.convert("CMYK"), "JPEG", quality=100), PICTURE),
    "profile": (saved(PICTURE, icc_profile=SRGB), PICTURE),
    "broken profile": (saved(PICTURE, icc_profile=b"broken"), PICTURE),
    "animation": (saved(PICTURE, "GIF", save_all=True, append_images=[GREY]), PICTURE),
}


@pytest.mark.parametrize("kind", UPLOADS)
def test_each_kind_of_file_reads_as_it_looks(kind):
    content, looks = UPLOADS[kind]
    read = on_white(open_picture(content))
    assert read.size == looks.size
    assert abs(pixels([read]) - pixels([looks.convert("RGB")])).mean() < 4


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a picture"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not a picture"),
        (saved(PICTURE)[:80], "cut short"),
        (claiming(10_000, 10_000), "64,000,000 pixels"),
        (claiming(100_000, 100_000), "64,000,000 pixels"),
        ("data:image/png;base64,a", "base64 data URI"),
        (7, "must be a file"),
    ],
    ids=["empty", "PostScript", "cut", "huge", "bomb", "base64", "number"],
)
def test_other_files_are_refused(content, message):
    with pytest.raises(PlaygroundError, match=message):
        open_picture(content)


def test_a_mask_is_its_transparent_part_or_else_its_white_part():
    holed = Image.new("RGBA", (32, 32), "white")
    holed.paste((0, 0, 0, 0), mask=left_half())
    for mask in (holed, left_half(), left_half().convert("RGBA")):
        assert same([open_mask(saved(mask), (32, 32))], [left_half()])


@pytest.mark.parametrize(
    ("size", "given", "fitted"),
    [
        ((37, 21), {}, (40, 24)),
        ((801, 399), {}, (48, 24)),
        ((1, 1), {}, (16, 16)),
        ((30, 15), {"width": 64}, (64, 32)),
    ],
)
def test_an_odd_size_is_fitted_to_the_model(size, given, fitted):
    assert engine("sd").generate("a", steps=2, image=photo(size), **given).images[0].size == fitted
