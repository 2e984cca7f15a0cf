"""Requests for variations of one of a run's pictures, and for a morph that starts at it."""

from typing import Any

from playground.engines.base import Request
from playground.errors import PlaygroundError
from playground.settings.description import draw_seed, validate, whole_number
from playground.settings.images import MOST_PIXELS_IN_A_RUN, PICTURES_IN_A_MORPH, ImageSettings
from playground.traces.trace import Trace

_VARIATIONS = 4


def variations_of(trace: Trace, picture: Any) -> Request:
    prompt, settings = _picture_of(trace, picture, _VARIATIONS)
    return Request(prompt, settings | {"variation_seed": draw_seed()}, kind="image")


def morph_from(trace: Trace, picture: Any, to_prompt: Any, to_seed: Any) -> Request:
    """Without a prompt or a seed to go to, a seed is drawn."""
    prompt, settings = _picture_of(trace, picture, PICTURES_IN_A_MORPH)
    goal = {"morph": True, "variation_prompt": to_prompt, "variation_seed": to_seed}
    return Request(prompt, settings | goal, kind="image")


def _picture_of(trace: Trace, picture: Any, count: int) -> tuple[Any, dict[str, Any]]:
    """The prompt and settings of one picture, without a variation. One that is partly varied loses that."""
    if trace.kind != "image":
        raise PlaygroundError("Only pictures have variations.")
    settings, prompt = validate(ImageSettings, trace.settings), trace.prompt
    own = dict(settings) | settings.of_picture(whole_number(picture, "picture", 0, settings.n - 1))
    if own["variation"] > 0.5:  # it is nearer the other end
        prompt = own["variation_prompt"] or prompt
        own["seed"] = own["seed"] if own["variation_seed"] is None else own["variation_seed"]
    own["n"] = min(count, MOST_PIXELS_IN_A_RUN // (settings.width * settings.height))
    return prompt, {name: value for name, value in own.items() if not name.startswith("variation")}
