"""Every control of an image run, described once."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from playground.errors import PlaygroundError
from playground.settings.assignments import read_object
from playground.settings.description import MAX_SEED, Settings, checked, describe

MAX_SIDE = 2048
MOST_PIXELS_IN_A_RUN = 10 * 1024 * 1024
PICTURES_IN_A_MORPH = 8  # unless n says otherwise
PICTURES = ("image", "mask")  # the settings that hold a picture
KARRAS = "_karras"  # ends the name of a scheduler that spaces its noise levels as Karras et al. do
STEERED = ("prompt", "negative_prompt", "seed", "guidance_scale")  # these may change in the middle of a run
MOST_LEGS = 16
_LONGEST_UNTIL = 200_000  # characters, as JSON

NoiseScheduler = Literal[
    "default",
    "ddim",
    "ddpm",
    "euler",
    "euler_a",
    "dpm++",
    "unipc",
    "dpm++_sde",
    "euler_karras",
    "dpm++_karras",
    "dpm++_sde_karras",
    "unipc_karras",
    "lcm",
]


class ImageSettings(Settings):
    """The settings of an image run. Each model overrides these defaults."""

    steps: int = describe(25, "Steps", "Passes from noise to picture. Fewer is faster.", ge=1, le=1000)
    guidance_scale: float = describe(
        0.0, "Guidance", "How closely the picture follows the prompt.", ge=0, le=30
    )
    width: int = describe(512, "Width", "In pixels. Models do best near their own size.", ge=8, le=MAX_SIDE)
    height: int = describe(512, "Height", "In pixels.", ge=8, le=MAX_SIDE)
    n: int = describe(1, "Count", "Pictures at once, each with its own seed.", ge=1, le=10)
    seed: int = describe(0, "Seed", "Repeats a run. Without one, a seed is drawn.", ge=0, le=MAX_SEED)
    scheduler: NoiseScheduler = describe("default", "Scheduler", "How each step removes noise.")
    negative_prompt: str = describe(
        "", "Negative prompt", "What to steer away from. It needs guidance above 1."
    )
    image: Any = describe(None, "Image", "A picture to start from, in place of pure noise.")
    mask: Any = describe(None, "Mask", "The part of the image to repaint: white, or transparent.")
    strength: float | None = describe(None, "Strength", "How much of the picture turns to noise.", ge=0, le=1)
    variation: float = describe(
        0.0, "Variation", "How far to move towards the variation seed and prompt.", ge=0, le=1
    )
    variation_seed: int | None = describe(
        None, "Variation seed", "The seed whose noise a variation moves towards.", ge=0, le=MAX_SEED
    )
    variation_prompt: str = describe("", "Variation prompt", "The prompt that a variation moves towards.")
    morph: bool = describe(False, "Morph", "The pictures go in even strides from no variation to all of it.")
    until: dict[str, dict[str, Any]] = describe(
        {},
        "Until",
        'What held until a step, as a fork records it: {"3": {"prompt": "A cat"}}.',
        json_schema_extra={"x-accepted": f"steps from 1, each with some of {', '.join(STEERED)}"},
    )

    @field_validator("until", mode="before")
    @classmethod
    def _read_earlier_values(cls, value: Any) -> Any:
        steps, read = read_object(value, _LONGEST_UNTIL), {}
        if not isinstance(steps, dict) or len(steps) >= MOST_LEGS:
            raise ValueError("not a few steps")
        for step, held in steps.items():
            is_step = re.fullmatch("[1-9][0-9]{0,3}", step)
            if not (is_step and isinstance(held, dict) and held.keys() <= set(STEERED)):
                raise ValueError("not a step with settings")
            prompt = {"prompt": held.pop("prompt")} if "prompt" in held else {}
            if not isinstance(prompt.get("prompt", ""), str):
                raise ValueError("not a prompt")
            try:
                read[step] = prompt | checked(cls, held)
            except PlaygroundError as error:
                raise ValueError("not settings") from error
        return read

    @property
    def steps_run(self) -> int:
        return self.steps if self.strength is None else steps_at(self.steps, self.strength)

    def of_picture(self, index: int) -> dict[str, Any]:
        """The settings in which a run of just that picture differs. Variations share the seed."""
        seed, other, share, until = self.seed, self.variation_seed, self.variation, self.until
        if self.morph:
            share *= index / max(self.n - 1, 1)
        elif share and other is not None:
            other += index
        else:
            seed += index
            until = {
                step: held | ({"seed": held["seed"] + index} if "seed" in held else {})
                for step, held in until.items()
            }
        return {
            "n": 1,
            "morph": False,
            "seed": seed,
            "variation_seed": other,
            "variation": share,
            "until": until,
        }


def steps_at(steps: int, strength: float) -> int:
    """Those that are run on a starting picture."""
    return int(steps * strength)


def with_picture_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Only for callers in this process, who may name files."""
    paths = {
        name: Path(settings[name])
        for name in PICTURES
        if isinstance(settings.get(name), str) and not settings[name].startswith("data:")
    }
    return {**settings, **paths}
