"""AUTOMATIC1111's `parameters` text, in which most image tools and galleries pass settings on."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from playground.errors import PlaygroundError
from playground.settings.adapters import Adapter
from playground.settings.description import checked
from playground.settings.images import KARRAS, ImageSettings

KEY = "parameters"
_SAMPLERS = {
    "ddim": "DDIM",
    "ddpm": "DDPM",
    "euler": "Euler",
    "euler_a": "Euler a",
    "dpm++": "DPM++ 2M",
    "dpm++_sde": "DPM++ 2M SDE",
    "unipc": "UniPC",
    "lcm": "LCM",
}
_SCHEDULERS = {sampler.lower(): name for name, sampler in _SAMPLERS.items()}
_KARRAS_UNLESS_TOLD = ("dpm++",)  # what its schedule type "Automatic" means
_NUMBERS = {
    "Steps": "steps",
    "CFG scale": "guidance_scale",
    "Distilled CFG Scale": "guidance_scale",
    "Seed": "seed",
    "Variation seed": "variation_seed",
    "Variation seed strength": "variation",
}
_NEGATIVE = "Negative prompt:"
_FIELD = re.compile(r'\s*(\w[\w +/.-]{0,60}):\s*("(?:\\.|[^\\"])*"|[^,]*)(?:,|$)')
_LONGEST = 100_000


class Parameters(NamedTuple):
    settings: dict[str, Any]  # with the prompt
    rest: list[str]  # what has no counterpart here, as "Clip skip: 2"


def write(saved: Mapping[str, Any], own_scheduler: str) -> str:
    """`own_scheduler` is the name of the one that `default` stands for."""
    scheduler = own_scheduler if saved["scheduler"] == "default" else saved["scheduler"]
    plain = scheduler.removesuffix(KARRAS)
    fields = {
        "Steps": saved["steps"],
        "Sampler": _SAMPLERS.get(plain, plain),
        "Schedule type": "Karras"
        if scheduler != plain
        else "Uniform"
        if plain in _KARRAS_UNLESS_TOLD
        else None,
        "CFG scale": f"{saved['guidance_scale'] or 1:g}",  # which there means no guidance
        "Seed": saved["seed"],
        "Variation seed": saved.get("variation_seed") if saved.get("variation") else None,
        "Variation seed strength": saved.get("variation") or None,
        "Forked at step": " ".join(saved.get("until", ())) or None,
        "Size": f"{saved['width']}x{saved['height']}",
        "Model": PureWindowsPath(saved["model"].replace(":", "/")).name.removesuffix(".safetensors"),
        "Denoising strength": saved.get("strength"),
        "RNG": "CPU",
    }
    adapters = map(Adapter.parse, saved.get("adapter", ()))
    tags = [
        f"<lora:{one.stem}:{one.weight:g}>" for one in adapters if f"<lora:{one.stem}:" not in saved["prompt"]
    ]
    lines = [" ".join([saved["prompt"], *tags]).strip()]
    lines += [f"{_NEGATIVE} {saved['negative_prompt']}"] if saved["negative_prompt"] else []
    lines += [
        ", ".join(f"{name}: {_quoted(str(value))}" for name, value in fields.items() if value is not None)
    ]
    return "\n".join(lines).strip()


def read(text: Any) -> Parameters | None:
    """None unless its last line has the settings. A value that is out of range joins the rest."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        return None
    prompts, found, last = f"\n{text}".replace("\r\n", "\n").rpartition("\nSteps: ")
    if not found:
        return None
    fields = {name: _unquoted(value) for name, value in _FIELD.findall("Steps: " + last.partition("\n")[0])}
    prompt, _, negative = prompts.partition(f"\n{_NEGATIVE}")
    settings: dict[str, Any] = {"prompt": prompt.strip(), "negative_prompt": negative.strip()}

    def take(names: list[str], values: Mapping[str, Any]) -> None:
        with suppress(PlaygroundError):
            settings.update(checked(ImageSettings, values))
            for name in names:
                fields.pop(name, None)

    if fields.get("CFG scale") not in ("1", "1.0"):  # else Forge's distilled scale is the one that counts
        fields.pop("Distilled CFG Scale", None)
    for name, setting in _NUMBERS.items():
        if name in fields:
            take([name], {setting: fields[name]})
    if "Size" in fields:
        take(["Size"], dict(zip(("width", "height"), fields["Size"].partition("x")[::2], strict=True)))
    sampler, schedule = fields.get("Sampler", "").lower(), fields.get("Schedule type", "").lower()
    if scheduler := _SCHEDULERS.get(sampler.removesuffix(" karras")):
        take(["Sampler"], {"scheduler": scheduler})
        by_default = schedule == "automatic" and scheduler in _KARRAS_UNLESS_TOLD
        if schedule == "karras" or sampler.endswith(" karras") or by_default:
            take(["Schedule type"], {"scheduler": scheduler + KARRAS})
        elif schedule in ("automatic", "uniform"):
            del fields["Schedule type"]
    fields.pop("Version", None)
    return Parameters(
        settings,
        [f"{name}: {value:.60}" for name, value in fields.items() if (name, value) != ("RNG", "CPU")],
    )


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search(r"[,:\n]", value) else value


def _unquoted(value: str) -> str:
    with suppress(ValueError):
        return str(json.loads(value)) if value.startswith('"') else value.strip()
    return value
