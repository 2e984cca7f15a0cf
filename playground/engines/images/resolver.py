"""Checks a request against what a model can do, and fills in what it leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image, ImageOps

from playground.errors import PlaygroundError
from playground.settings.caps import Caps
from playground.settings.description import draw_seed
from playground.settings.images import ImageSettings
from playground.traces.decoding import turn_to_decode
from playground.traces.image_files import check_mask_size, on_white, open_mask, open_picture, pixels_in

ImageTask = Literal["generate", "vary", "inpaint"]

_USUAL = ImageSettings().model_dump()
_MAX_PIXELS_IN_A_RUN = 10 * 1024 * 1024
_STRENGTHS = {"vary": 0.75, "inpaint": 1.0}


@dataclass(frozen=True)
class ImageResolver:
    """What a pipeline can do, and the settings that it starts from."""

    tasks: frozenset[ImageTask]
    takes_prompt: bool
    controls: frozenset[str]
    defaults: dict[str, Any]
    sides: range | None  # the widths and heights that it can make, unless it has just one size
    schedulers: tuple[str, ...]
    most_steps: int

    def resolve(self, model: str, given: Mapping[str, Any], caps: Caps) -> ImageSettings:
        """The whole settings, with `image` and `mask` as PIL images of the run's size."""
        values = self.check(model, given, caps)
        self._check_task(model, given)
        if "image" not in given:
            return ImageSettings(**values)
        if "mask" in given:
            check_mask_size(given["mask"], given["image"])
        with turn_to_decode(pixels_in(given["image"])):
            return ImageSettings(**self._from_picture(model, given, values))

    def check(self, model: str, given: Mapping[str, Any], caps: Caps) -> dict[str, Any]:
        """The settings as far as they can be resolved without unpacking a picture."""
        values: dict[str, Any] = _USUAL | self.defaults | {"seed": draw_seed()}
        values["steps"] = caps.top("steps", values["steps"])
        self._check_honoured(model, given, values)
        values |= given
        sized = "image" not in given or {"width", "height"} <= given.keys()
        self._check_size(model, (values["width"], values["height"]), values["n"] if sized else 1)
        caps.check(self.controls, values)
        return values

    def _from_picture(
        self, model: str, given: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        picture = on_white(open_picture(given["image"]))
        pictures = {"image": picture} | (
            {"mask": open_mask(given["mask"], picture.size)} if "mask" in given else {}
        )
        values = {**values, **self._size_for(picture, given), "strength": _STRENGTHS[task_of(given)], **given}
        size = values["width"], values["height"]
        self._check_size(model, size, values["n"])
        return values | {
            name: ImageOps.fit(p, size, Image.Resampling.LANCZOS) for name, p in pictures.items()
        }

    def _check_honoured(self, model: str, given: Mapping[str, Any], neutral: dict[str, Any]) -> None:
        for name in sorted(given.keys() - self.controls - {"width", "height"}):
            if neutral[name] is None or given[name] != neutral[name]:
                raise PlaygroundError(f"{model} cannot honour {name}. Leave it out.", name)
        if given.get("steps", 1) > self.most_steps:
            message = f"steps must be at most {self.most_steps:,} for {model}; got {given['steps']:,}."
            raise PlaygroundError(message, "steps")
        if given.get("scheduler", "default") not in self.schedulers:
            accepted = f"one of {', '.join(self.schedulers)} for {model}"
            raise PlaygroundError(f"scheduler must be {accepted}; got {given['scheduler']!r}.", "scheduler")

    def _check_task(self, model: str, given: Mapping[str, Any]) -> None:
        for name in ("mask", "strength"):
            if "image" not in given and name in given:
                raise PlaygroundError(
                    f"{name} needs an image to start from. Give one, or leave {name} out.", name
                )
        if task_of(given) not in self.tasks:
            raise PlaygroundError(f"{model} repaints parts of a picture. Give an image and a mask.", "mask")

    def _size_for(self, picture: Image.Image, given: Mapping[str, Any]) -> dict[str, int]:
        """The picture's own shape, at no more than the model's size and no less than half of it."""
        sides, defaults = self.sides, self.defaults
        if sides is None:
            return {}
        to_native = (defaults["width"] * defaults["height"] / (picture.width * picture.height)) ** 0.5
        scale = min(max(1, to_native / 2), to_native)
        own = {"width": picture.width, "height": picture.height}
        scale = next((given[name] / own[name] for name in own if name in given), scale)
        return {name: min(sides, key=lambda side: abs(side - own[name] * scale)) for name in own}

    def _check_size(self, model: str, size: tuple[int, int], count: int) -> None:
        sides, own = self.sides, (self.defaults["width"], self.defaults["height"])
        for name, side, native in zip(("width", "height"), size, own, strict=True):
            if sides is None and side != native:
                raise PlaygroundError(f"{model} makes only {own[0]}x{own[1]}; got {size[0]}x{size[1]}.", name)
            if sides is not None and side not in sides:
                accepted = f"a multiple of {sides.step} from {sides[0]} to {sides[-1]:,} for {model}"
                raise PlaygroundError(f"{name} must be {accepted}; got {side}.", name)
        if count > (most := _MAX_PIXELS_IN_A_RUN // (size[0] * size[1])):
            raise PlaygroundError(f"n must be at most {most} at {size[0]}x{size[1]}; got {count}.", "n")


def task_of(settings: Mapping[str, Any]) -> ImageTask:
    return (
        "generate" if settings.get("image") is None else "vary" if settings.get("mask") is None else "inpaint"
    )


def check_effect(settings: ImageSettings) -> None:
    """Refuses the combinations in which a setting would do nothing."""
    if settings.negative_prompt and settings.guidance_scale <= 1:
        cause = f"A negative prompt needs guidance_scale above 1; got {settings.guidance_scale:g}"
        raise PlaygroundError(f"{cause}. Raise it, or leave the negative prompt out.", "negative_prompt")
    if settings.strength is not None and int(settings.steps * settings.strength) < 1:
        cause = f"strength {settings.strength:g} of {settings.steps} steps leaves no step to run"
        raise PlaygroundError(f"{cause}. Raise either, so that their product is at least 1.", "strength")
