"""Checks a request against what a model can do, and fills in what it leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from playground.engines.images import framing
from playground.engines.images.guidance import Guidance
from playground.engines.images.legs import Leg
from playground.errors import PlaygroundError
from playground.settings.caps import Caps
from playground.settings.description import draw_seed
from playground.settings.images import MOST_PIXELS_IN_A_RUN, PICTURES_IN_A_MORPH, ImageSettings
from playground.traces.decoding import turn_to_decode
from playground.traces.image_files import check_mask_size, on_white, open_mask, open_picture, pixels_in

ImageTask = Literal["generate", "vary", "inpaint"]

_USUAL = ImageSettings().model_dump()
_SIDES = ("width", "height")
_USUAL_VARIATION = 0.2
_MOST_LCM_STEPS = 50  # the timesteps that such models were distilled at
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
    guidance: Guidance
    edits: bool  # without a mask, it looks at the whole picture while it draws from noise

    def resolve(self, model: str, given: Mapping[str, Any], caps: Caps) -> ImageSettings:
        """The whole settings, with `image` and `mask` as PIL images, cropped to the run's size."""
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
        values |= self._implied(given, caps)
        values |= {name: given[name] for name in given if name in self.controls or name in _SIDES}
        sized = "image" not in given or {"width", "height"} <= given.keys()
        self._check_size(model, (values["width"], values["height"]), values["n"] if sized else 1)
        caps.check(self.controls, values)
        return values

    def crops(self, given: Mapping[str, Any]) -> bool:
        """Whether a starting picture is cut to `framing.crop_box` and turned to noise, by `strength`."""
        return not self.edits or task_of(given) == "inpaint"

    def size_for(self, picture: framing.Size, given: Mapping[str, Any]) -> framing.Size:
        """The sides that are given, and otherwise the picture's own shape."""
        sides, native = self.sides, (self.defaults["width"], self.defaults["height"])
        if sides is None:
            return native
        asked = [given.get(name) for name in _SIDES]
        if self.edits and not any(asked):  # as its pipeline would
            wanted: list[float] = [side - side % sides.step for side in framing.edited_size(picture)]
        else:  # no more than the model's size, and no less than half of it
            to_native = (native[0] * native[1] / (picture[0] * picture[1])) ** 0.5
            implied = (side / own for side, own in zip(asked, picture, strict=True) if side)
            scale = next(implied, min(max(1, to_native / 2), to_native))
            wanted = [own * scale for own in picture]
        width, height = (min(sides, key=lambda side: abs(side - length)) for length in wanted)
        return asked[0] or width, asked[1] or height

    def check_effect(self, model: str, settings: ImageSettings, legs: Sequence[Leg]) -> None:
        """Refuses the combinations in which a setting would do nothing."""
        for held in settings.until.values():
            self._check_honoured(
                model, {name: held[name] for name in held.keys() - {"prompt"}}, dict(settings)
            )
        is_guided = any(leg.guidance_scale > self.guidance.off_up_to and leg.negative_prompt for leg in legs)
        for leg in legs:  # a fork may turn guidance off for the rest of a run that had a negative prompt
            self.guidance.check(leg.guidance_scale, "" if is_guided else leg.negative_prompt)
        if settings.morph and (settings.n < 2 or not settings.variation):
            raise PlaygroundError("A morph needs n of 2 or more, and variation above 0.", "morph")
        if settings.steps_run < 1:
            cause = f"strength {settings.strength:g} of {settings.steps} steps leaves no step to run"
            raise PlaygroundError(f"{cause}. Raise either, so that their product is at least 1.", "strength")

    def _implied(self, given: Mapping[str, Any], caps: Caps) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        implied: dict[str, Any] = {}
        if given.get("scheduler") == "lcm":
            implied |= {"steps": caps.top("steps", 4)}
            implied |= {"guidance_scale": 1.0} if self.guidance.kind == "contrast" else {}
        has_a_goal = "variation_seed" in given or given.get("variation_prompt")
        if given.get("morph"):
            implied |= {"variation": 1.0, "n": PICTURES_IN_A_MORPH}
        elif has_a_goal:
            implied |= {"variation": _USUAL_VARIATION}
        if given.get("variation", implied.get("variation")) and not has_a_goal:
            implied |= {"variation_seed": draw_seed()}
        return implied

    def _from_picture(
        self, model: str, given: Mapping[str, Any], values: Mapping[str, Any]
    ) -> dict[str, Any]:
        picture = on_white(open_picture(given["image"]))
        mask = open_mask(given["mask"], picture.size) if "mask" in given else None
        size = self.size_for(picture.size, given)
        self._check_size(model, size, values["n"])
        values = {**values, "width": size[0], "height": size[1]}
        if not self.crops(given):
            framing.check_editable(picture.size)
            return values | {
                "image": picture.resize(framing.edited_size(picture.size), Image.Resampling.LANCZOS)
            }
        if self.edits and size[0] * size[1] > framing.MOST_EDITED_PIXELS:
            message = (
                f"{model} repaints at most the area of 1024x1024; got {size[0]}x{size[1]}. Ask for less."
            )
            raise PlaygroundError(message, "width")
        return values | {
            "image": framing.cropped(picture, size),
            "mask": framing.cropped_mask(mask, size) if mask else None,
            "strength": given.get("strength", _STRENGTHS[task_of(given)]),
        }

    def _check_honoured(self, model: str, given: Mapping[str, Any], neutral: dict[str, Any]) -> None:
        for name in sorted(given.keys() - self.controls - {"width", "height"}):
            unguided = name == "guidance_scale" and given[name] == 1  # as the models' own cards ask for none
            if neutral[name] is None or (given[name] != neutral[name] and not unguided):
                raise PlaygroundError(f"{model} cannot honour {name}. Leave it out.", name)
        most = _MOST_LCM_STEPS if given.get("scheduler") == "lcm" else self.most_steps
        if given.get("steps", 1) > most:
            message = f"steps must be at most {most:,} for {model}; got {given['steps']:,}."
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
        if "strength" in given and not self.crops(given):
            message = f"{model} edits a picture as the prompt says, so strength needs a mask. Leave it out."
            raise PlaygroundError(message, "strength")
        if task_of(given) not in self.tasks:
            raise PlaygroundError(f"{model} repaints parts of a picture. Give an image and a mask.", "mask")

    def _check_size(self, model: str, size: tuple[int, int], count: int) -> None:
        sides, own = self.sides, (self.defaults["width"], self.defaults["height"])
        for name, side, native in zip(("width", "height"), size, own, strict=True):
            if sides is None and side != native:
                raise PlaygroundError(f"{model} makes only {own[0]}x{own[1]}; got {size[0]}x{size[1]}.", name)
            if sides is not None and side not in sides:
                accepted = f"a multiple of {sides.step} from {sides[0]} to {sides[-1]:,} for {model}"
                raise PlaygroundError(f"{name} must be {accepted}; got {side}.", name)
        if count > (most := MOST_PIXELS_IN_A_RUN // (size[0] * size[1])):
            raise PlaygroundError(f"n must be at most {most} at {size[0]}x{size[1]}; got {count}.", "n")


def task_of(settings: Mapping[str, Any]) -> ImageTask:
    return (
        "generate" if settings.get("image") is None else "vary" if settings.get("mask") is None else "inpaint"
    )
