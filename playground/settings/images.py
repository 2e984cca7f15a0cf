"""Every control of an image run, described once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from playground.settings.description import MAX_SEED, Settings, describe

MAX_SIDE = 2048
PICTURES = ("image", "mask")  # the settings that hold a picture
KARRAS = "_karras"  # ends the name of a scheduler that spaces its noise levels as Karras et al. do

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


def with_picture_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Only for callers in this process, who may name files."""
    paths = {
        name: Path(settings[name])
        for name in PICTURES
        if isinstance(settings.get(name), str) and not settings[name].startswith("data:")
    }
    return {**settings, **paths}
