"""How a pipeline takes guidance. Each family has its own argument for it, and its own value for off."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from playground.errors import PlaygroundError


@dataclass(frozen=True)
class Guidance:
    # "contrast" takes a second pass on the negative prompt; "embedded" is an input of a distilled denoiser.
    kind: Literal["none", "contrast", "embedded"]
    default: float = 0.0
    argument: str = "guidance_scale"
    off_up_to: float = 1.0
    takes_negative: bool = False
    blank_negative: str | None = None  # for a pipeline that does not guide without a negative prompt

    def check(self, scale: float, negative: str) -> None:
        """Refuses the values that would do nothing. 0 and 1 are the usual ways to ask for no guidance."""
        if self.kind == "contrast" and 0 < scale < self.off_up_to:
            message = f"guidance_scale {scale:g} has no effect on this model. Use more than 1, or 1 for none."
            raise PlaygroundError(message, "guidance_scale")
        if negative and scale <= self.off_up_to:
            cause = f"A negative prompt needs guidance_scale above {self.off_up_to:g}; got {scale:g}"
            raise PlaygroundError(f"{cause}. Raise it, or leave the negative prompt out.", "negative_prompt")

    def arguments(self, scale: float, negative: str) -> dict[str, Any]:
        blank = self.blank_negative if scale > self.off_up_to else None
        return {self.argument: 0.0 if self.kind == "none" else scale, "negative_prompt": negative or blank}


def guidance_of(pipeline: Any, call: Mapping[str, Any], denoiser: Mapping[str, Any]) -> Guidance:
    """`call` has the defaults of the pipeline's call, and `denoiser` is that network's config."""
    embeds = denoiser.get("guidance_embeds") or denoiser.get("time_cond_proj_dim")
    if call.get("true_cfg_scale", 1) > 1 and not embeds:  # Qwen-Image
        default = call["true_cfg_scale"]
        return Guidance("contrast", default, "true_cfg_scale", takes_negative=True, blank_negative=" ")
    if "guidance_scale" not in call or (call["guidance_scale"] is None and not embeds):
        return Guidance("none", argument="")
    if embeds:
        return Guidance("embedded", call["guidance_scale"] or 1.0)
    if pipeline.config.get("is_distilled") or "true_cfg_scale" in call:  # FLUX.2 klein, and FLUX schnell
        return Guidance("none")
    off_up_to = 0 if type(pipeline).__name__.startswith("ZImage") else 1
    takes_negative = "negative_prompt" in call
    return Guidance("contrast", call["guidance_scale"], off_up_to=off_up_to, takes_negative=takes_negative)
