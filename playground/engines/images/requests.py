"""Checks a request against what a model can do, and fills in what it leaves out."""

from collections.abc import Mapping
from copy import deepcopy
from threading import Lock
from typing import Any

from PIL import Image, ImageOps

from playground.engines.images.families import Abilities, ImageTask, parameters
from playground.errors import PlaygroundError
from playground.settings.description import draw_seed, validate
from playground.settings.images import ImageSettings
from playground.traces.image_files import on_white, open_mask, open_picture

_MAX_PROMPT_CHARACTERS = 32_000
_MAX_PIXELS_IN_A_RUN = 10 * 1024 * 1024
_STRENGTHS = {"vary": 0.75, "inpaint": 1.0}


def task_of(settings: ImageSettings) -> ImageTask:
    return "generate" if settings.image is None else "vary" if settings.mask is None else "inpaint"


def resolve(model: str, abilities: Abilities, settings: Mapping[str, Any]) -> ImageSettings:
    """The whole settings, with `image` and `mask` as PIL images of the run's size."""
    checked = validate(ImageSettings, settings)
    given = {name: getattr(checked, name) for name in checked.model_fields_set}
    values: dict[str, Any] = ImageSettings().model_dump() | abilities.defaults
    values["seed"] = draw_seed()
    _check_honoured(model, abilities, given, values)
    _check_task(model, abilities, checked)
    if checked.image is not None:
        given["image"] = picture = on_white(open_picture(checked.image))
        given |= {"mask": open_mask(checked.mask, picture.size)} if checked.mask is not None else {}
        values |= _size_for(picture, abilities, given) | {"strength": _STRENGTHS[task_of(checked)]}
    values |= given
    size = values["width"], values["height"]
    _check_size(model, abilities, size, values["n"])
    for name in ("image", "mask"):
        if values[name] is not None:
            values[name] = ImageOps.fit(values[name], size, Image.Resampling.LANCZOS)
    return ImageSettings(**values)


def check_effect(settings: ImageSettings) -> None:
    """Refuses the combinations in which a setting would do nothing."""
    if settings.negative_prompt and settings.guidance_scale <= 1:
        cause = f"A negative prompt needs guidance_scale above 1; got {settings.guidance_scale:g}"
        raise PlaygroundError(f"{cause}. Raise it, or leave the negative prompt out.", "negative_prompt")
    if settings.strength is not None and int(settings.steps * settings.strength) < 1:
        cause = f"strength {settings.strength:g} of {settings.steps} steps leaves no step to run"
        raise PlaygroundError(f"{cause}. Raise either, so that their product is at least 1.", "strength")


def check_text(text: Any, name: str) -> str:
    if not isinstance(text, str) or len(text) > _MAX_PROMPT_CHARACTERS:
        accepted = f"text of at most {_MAX_PROMPT_CHARACTERS:,} characters"
        raise PlaygroundError(f"{name} must be {accepted}; got {text!r:.80}.", name)
    if text.encode(errors="replace").decode() != text:
        raise PlaygroundError(f"{name} holds half of a surrogate pair. Send valid Unicode.", name)
    return text


class PromptMeter:
    """Counts tokens with tokenizers of its own: the pipeline's may be in use, and they keep state."""

    def __init__(self, pipeline: Any) -> None:
        longest = parameters(type(pipeline)).get("max_sequence_length")
        self._lock = Lock()
        self._limits = [
            (
                deepcopy(part),
                part.model_max_length if "CLIP" in type(part).__name__ or not longest else longest,
            )
            for name, part in pipeline.components.items()
            if name.startswith("tokenizer") and hasattr(part, "model_max_length")
        ]

    def measure(self, text: str, label: str) -> tuple[int, list[str]]:
        """The tokens in a text, and a warning if an encoder would cut it."""
        with self._lock:
            counts = [(len(part(text, verbose=False).input_ids), limit) for part, limit in self._limits]
        cut = [(count, limit) for count, limit in counts if count > limit]
        reader = "the text encoder" if len(cut) == len(counts) else "one of the text encoders"
        warnings = [
            f"The {label} has {count:,} tokens, and {reader} reads only the first {limit:,}."
            for count, limit in cut[-1:]
        ]
        return max((count for count, _ in counts), default=0), warnings


def _check_honoured(model: str, abilities: Abilities, given: dict[str, Any], neutral: dict[str, Any]) -> None:
    for name in sorted(given.keys() - abilities.controls - {"width", "height"}):
        if neutral[name] is None or given[name] != neutral[name]:
            raise PlaygroundError(f"{model} cannot honour {name}. Leave it out.", name)
    if given.get("steps", 1) > abilities.most_steps:
        message = f"steps must be at most {abilities.most_steps:,} for {model}; got {given['steps']:,}."
        raise PlaygroundError(message, "steps")
    if given.get("scheduler", "default") not in abilities.schedulers:
        accepted = f"one of {', '.join(abilities.schedulers)} for {model}"
        raise PlaygroundError(f"scheduler must be {accepted}; got {given['scheduler']!r}.", "scheduler")


def _check_task(model: str, abilities: Abilities, settings: ImageSettings) -> None:
    for name in ("mask", "strength"):
        if settings.image is None and getattr(settings, name) is not None:
            raise PlaygroundError(
                f"{name} needs an image to start from. Give one, or leave {name} out.", name
            )
    if task_of(settings) not in abilities.tasks:
        raise PlaygroundError(f"{model} repaints parts of a picture. Give an image and a mask.", "mask")


def _size_for(picture: Image.Image, abilities: Abilities, given: Mapping[str, Any]) -> dict[str, int]:
    """The picture's own shape, at no more than the model's size and no less than half of it."""
    sides, defaults = abilities.sides, abilities.defaults
    if sides is None:
        return {}
    to_native = (defaults["width"] * defaults["height"] / (picture.width * picture.height)) ** 0.5
    scale = min(max(1, to_native / 2), to_native)
    own = {"width": picture.width, "height": picture.height}
    scale = next((given[name] / own[name] for name in own if name in given), scale)
    return {name: min(sides, key=lambda side: abs(side - own[name] * scale)) for name in own}


def _check_size(model: str, abilities: Abilities, size: tuple[int, int], count: int) -> None:
    sides, own = abilities.sides, (abilities.defaults["width"], abilities.defaults["height"])
    for name, side, native in zip(("width", "height"), size, own, strict=True):
        if sides is None and side != native:
            raise PlaygroundError(f"{model} makes only {own[0]}x{own[1]}; got {size[0]}x{size[1]}.", name)
        if sides is not None and side not in sides:
            accepted = f"a multiple of {sides.step} from {sides[0]} to {sides[-1]:,} for {model}"
            raise PlaygroundError(f"{name} must be {accepted}; got {side}.", name)
    if count > (most := _MAX_PIXELS_IN_A_RUN // (size[0] * size[1])):
        raise PlaygroundError(f"n must be at most {most} at {size[0]}x{size[1]}; got {count}.", "n")
