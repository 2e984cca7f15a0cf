"""Boxes, words and pictures at fixed places, which come out the same as SVG and as pixels."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from PIL import Image, ImageDraw

from playground import data_uris
from playground.traces.sheets import fitted, font

INK, FAINT = "#18181b", "#5b5b66"

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_ASCENT = 0.93  # of the font's size


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    radius: int = 0


class Words(NamedTuple):
    x: float
    y: float  # of their top
    text: str
    size: int
    colour: str = INK


class Photo(NamedTuple):
    x: float
    y: float
    width: int
    height: int
    picture: Image.Image


Shape = Box | Words | Photo


def width_of(text: str, size: int) -> float:
    return float(font(size).getlength(_printable(text)))


def moved(shapes: Iterable[Shape], right: float, down: float) -> Iterator[Shape]:
    return (shape._replace(x=shape.x + right, y=shape.y + down) for shape in shapes)


@dataclass
class Drawing:
    width: int
    height: int
    shapes: list[Shape] = field(default_factory=list)

    def to_image(self, scale: int = 1) -> Image.Image:
        image = Image.new("RGB", (self.width * scale, self.height * scale), "white")
        draw = ImageDraw.Draw(image)
        for shape in self.shapes:
            x, y = shape.x * scale, shape.y * scale
            if isinstance(shape, Box):
                corners = (x, y, x + max(shape.width * scale - 1, 0), y + max(shape.height * scale - 1, 0))
                draw.rounded_rectangle(corners, shape.radius * scale, shape.colour)
            elif isinstance(shape, Words):
                place, text = (x, y + _ASCENT * shape.size * scale), _printable(shape.text)
                draw.text(place, text, shape.colour, font(shape.size * scale), anchor="ls")
            else:
                image.paste(
                    fitted(shape.picture, (shape.width * scale, shape.height * scale)), (int(x), int(y))
                )
        return image

    def to_svg(self) -> str:
        size = f'width="{self.width}" height="{self.height}"'
        style = 'font-family="DejaVu Sans, Verdana, Arial, sans-serif"'
        view = f'viewBox="0 0 {self.width} {self.height}"'
        opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view} {style}>'
        return "\n".join([opening, f'<rect {size} fill="white"/>', *map(_as_svg, self.shapes), "</svg>\n"])


def _as_svg(shape: Shape) -> str:
    if isinstance(shape, Words):
        # With its length given, a word fits its box in whatever font the reader has.
        text = _printable(shape.text)
        x, word = shape.x + width_of(text, shape.size) - width_of(text.lstrip(), shape.size), text.strip()
        y, length = shape.y + _ASCENT * shape.size, width_of(word, shape.size)
        place = f'x="{x:.1f}" y="{y:.1f}" textLength="{length:.1f}"'
        return f'<text {place} font-size="{shape.size}" fill="{shape.colour}">{escape(word)}</text>'
    place = f'x="{shape.x:.1f}" y="{shape.y:.1f}" width="{shape.width:.1f}" height="{shape.height:.1f}"'
    if isinstance(shape, Box):
        return f'<rect {place} rx="{shape.radius}" fill="{shape.colour}"/>'
    picture = fitted(shape.picture, (2 * shape.width, 2 * shape.height))
    return f'<image {place} href="{data_uris.from_image(picture, "png")}"/>'


def _printable(text: str) -> str:
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)
