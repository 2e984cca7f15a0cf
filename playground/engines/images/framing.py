"""Brings a starting picture and its mask to the size that the model works at."""

from PIL import Image

from playground.errors import PlaygroundError

Size = tuple[int, int]
MOST_EDITED_PIXELS = 1024 * 1024  # FLUX.2 scales a larger picture down to this
_SHORTEST_EDITED_SIDE = 64  # and refuses a smaller one
_LONGEST_EDITED_SHAPE = 8


def crop_box(picture: Size, size: Size) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the middle part of a picture that has the shape of `size`."""
    shape = size[0] / size[1]
    width, height = min(picture[0], shape * picture[1]), min(picture[1], picture[0] / shape)
    left, top = (picture[0] - width) / 2, (picture[1] - height) / 2
    return left, top, left + width, top + height


def cropped(picture: Image.Image, size: Size) -> Image.Image:
    return picture.resize(size, Image.Resampling.LANCZOS, crop_box(picture.size, size))


def cropped_mask(mask: Image.Image, size: Size) -> Image.Image:
    fitted = cropped(mask, size)
    if fitted.point(lambda level: 255 * (level >= 128)).getbbox():
        return fitted
    left, top, right, bottom = map(round, crop_box(mask.size, size))
    if mask.crop((left, top, right, bottom)).getbbox():
        cause, cure = "is too thin to remain", "Paint wider strokes"
    else:
        cause = "lies outside the part of the picture that is kept when it is cropped"
        cure = "Paint nearer the middle, or leave width or height out to keep the whole picture"
    raise PlaygroundError(f"What the mask marks {cause} at {size[0]}x{size[1]}. {cure}.", "mask")


def edited_size(picture: Size) -> Size:
    """That of a picture which a model looks at whole, while it draws another from noise."""
    width, height = picture
    if width * height > MOST_EDITED_PIXELS:
        scale = (MOST_EDITED_PIXELS / (width * height)) ** 0.5
        return max(int(width * scale), 1), max(int(height * scale), 1)
    scale = max(1, _SHORTEST_EDITED_SIDE / min(picture))
    return round(width * scale), round(height * scale)


def check_editable(picture: Size) -> None:
    if max(picture) > _LONGEST_EDITED_SHAPE * min(picture):
        shape = f"at most {_LONGEST_EDITED_SHAPE} times as long as it is wide; got {picture[0]}x{picture[1]}"
        raise PlaygroundError(f"A picture to edit must be {shape}. Crop it.", "image")
