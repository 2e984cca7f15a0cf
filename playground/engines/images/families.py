"""What a pipeline can do, and the settings that it starts from."""

import inspect
from dataclasses import dataclass
from math import lcm
from typing import Any

import diffusers
import torch

from playground.engines.images import schedulers
from playground.engines.images.guidance import guidance_of
from playground.engines.images.resolver import ImageResolver, ImageTask
from playground.engines.images.unconditional import RepaintingPipeline
from playground.errors import PlaygroundError
from playground.models.clues import Clues
from playground.settings.images import MAX_SIDE

_SUFFIXES: dict[ImageTask, str] = {
    "generate": "Pipeline",
    "vary": "Img2ImgPipeline",
    "inpaint": "InpaintPipeline",
}
_NOT_FOR_PICTURES = ("num_frames", "video_length", "audio_length_in_s", "audio_end_in_s", "class_labels")
_ALWAYS_HONOURED = {"steps", "n", "seed", "scheduler", "variation", "variation_seed", "morph", "until"}
_UNCONDITIONAL_STEPS = 50  # their pipelines ask for 1,000


@dataclass(frozen=True)
class PipelineFamily:
    name: str
    tiny_autoencoder: str | None = None
    latent_channels: int = 0  # that the tiny autoencoder takes
    tested: bool = True  # its starting noise is known to be one draw in the shape of the latents
    noise_dtype: torch.dtype | None = None  # of that draw, unless it is the denoiser's
    noise_patch: int = 1  # the side of the squares of latents that the draw stacks as channels
    edits: bool = False  # it looks at a picture while it draws from noise, and so has no strength
    overflows_float16: bool = False
    fuses: bool = False  # its time goes into one repeated block, which compiles whole


_FAMILIES = {
    "DDPM": PipelineFamily("ddpm"),
    "DDIM": PipelineFamily("ddpm"),
    "StableDiffusion": PipelineFamily("stable-diffusion", "madebyollin/taesd", 4),
    "LatentConsistencyModel": PipelineFamily("lcm", "madebyollin/taesd", 4, tested=False),
    "StableDiffusionXL": PipelineFamily("sdxl", "madebyollin/taesdxl", 4, fuses=True),
    "StableDiffusion3": PipelineFamily("sd3", "madebyollin/taesd3", 16),
    "Flux": PipelineFamily("flux", "madebyollin/taef1", 16, fuses=True),
    "Flux2Klein": PipelineFamily("flux2-klein", noise_patch=2, edits=True, fuses=True),
    "ZImage": PipelineFamily(
        "z-image", "madebyollin/taef1", 16, noise_dtype=torch.float32, overflows_float16=True
    ),
    "QwenImage": PipelineFamily("qwen-image", overflows_float16=True),
}

# Nothing in their files says that these were distilled, or what their authors advise. By name.
_PUBLISHED: dict[str, dict[str, Any]] = {
    "sd[-_]turbo": {"steps": 4, "guidance_scale": 0.0},
    "sd_?xl[-_]turbo": {"steps": 4, "guidance_scale": 0.0, "width": 512, "height": 512},
    r"3\.5[-_]large[-_]turbo": {"steps": 4, "guidance_scale": 0.0},
    "z[-_]?image.*(?<!de)(?<!de[-_])turbo": {"steps": 8, "guidance_scale": 0.0},
    "^tiny-sd$": {"steps": 25},
}


def family_of(model: str, class_name: Any) -> tuple[PipelineFamily, dict[ImageTask, Any]]:
    """The family, and the pipeline class for each task that it has one for."""
    if not isinstance(class_name, str) or not hasattr(diffusers, class_name):
        message = (
            f"{model} needs the pipeline {class_name!r:.80}, which diffusers {diffusers.__version__} lacks."
        )
        raise PlaygroundError(f"{message} A model's own code is never run.", "model")
    stem = class_name.removesuffix("Pipeline").removesuffix("Img2Img").removesuffix("Inpaint")
    classes = {task: getattr(diffusers, stem + end, None) for task, end in _SUFFIXES.items()}
    main = classes["generate"]
    call = parameters(main) if main else {}
    parts = list(inspect.signature(main).parameters) if main else []
    required = {name for name, default in call.items() if default is inspect.Parameter.empty}
    if (
        not {"generator", "num_inference_steps"} <= call.keys()
        or required - {"self", "prompt", "kwargs"}
        or any(name in call for name in _NOT_FOR_PICTURES)
        or "scheduler" not in parts
        or any(name.startswith(("controlnet", "adapter", "prior")) for name in parts)
    ):
        message = f"{model} is a {class_name}. Name a one-stage text-to-image or unconditional image model."
        raise PlaygroundError(message, "model")
    family = _FAMILIES.get(stem, PipelineFamily(stem.lower(), tested=False))
    classes |= {"vary": main} if family.edits else {}
    classes |= dict.fromkeys(("vary", "inpaint"), RepaintingPipeline) if family.name == "ddpm" else {}
    return family, {task: found for task, found in classes.items() if found}


def parameters(pipeline_class: Any) -> dict[str, Any]:
    """The arguments of a pipeline's call, with their defaults."""
    return {name: p.default for name, p in inspect.signature(pipeline_class.__call__).parameters.items()}


def denoiser_of(pipeline: Any) -> Any:
    return getattr(pipeline, "unet", None) or pipeline.transformer


def published_defaults(clues: Clues) -> dict[str, Any]:
    """The folders above a model do not count: one for Turbo models may hold others too."""
    found = Clues(clues.title, files=clues.files).named({pattern: pattern for pattern in _PUBLISHED})
    return _PUBLISHED[found[0]] if found else {}


def resolver_for(
    family: PipelineFamily, published: dict[str, Any], pipeline: Any, classes: dict[ImageTask, Any]
) -> ImageResolver:
    call, config = parameters(classes["generate"]), denoiser_of(pipeline).config
    takes_prompt = "prompt" in call
    # A denoiser that was trained for inpainting also reads the mask and the masked picture.
    only_inpaints = config.get("in_channels") == 9 and "inpaint" in classes
    tasks: frozenset[ImageTask] = frozenset(["inpaint"] if only_inpaints else classes)
    guidance = guidance_of(pipeline, call, config)
    honours = {
        "guidance_scale": guidance.kind != "none",
        "negative_prompt": guidance.takes_negative,
        "width": "width" in call,
        "height": "width" in call,
        "image": tasks != {"generate"},
        "strength": tasks != {"generate"},
        "mask": "inpaint" in tasks,
        "variation_prompt": takes_prompt,
    }
    controls = frozenset(_ALWAYS_HONOURED | {name for name in honours if honours[name]})

    scale = getattr(pipeline, "vae_scale_factor", None) or _downscaling(pipeline)
    size = getattr(pipeline, "default_sample_size", None) or config.get("sample_size") or 1024 // scale
    height, width = (size, size) if isinstance(size, int) else size
    defaults = {
        "steps": call["num_inference_steps"] if takes_prompt else _UNCONDITIONAL_STEPS,
        "guidance_scale": guidance.default,
        "width": min(width * scale, MAX_SIDE),
        "height": min(height * scale, MAX_SIDE),
    }
    if isinstance(pipeline.scheduler, diffusers.LCMScheduler):
        defaults |= {"steps": 4} | ({"guidance_scale": 1.0} if guidance.kind == "contrast" else {})
    if family.name in ("flux", "flux2-klein") and guidance.kind == "none":
        defaults["steps"] = 4
    defaults |= published
    sides = _sides(pipeline, scale) if honours["width"] else None
    choices, most_steps = schedulers.suitable(pipeline), schedulers.most_steps(pipeline.scheduler)
    return ImageResolver(
        tasks, takes_prompt, controls, defaults, sides, choices, most_steps, guidance, family.edits
    )


def _downscaling(pipeline: Any) -> int:
    vqvae = getattr(pipeline, "vqvae", None)
    return int(2 ** (len(vqvae.config.block_out_channels) - 1)) if vqvae else 1


def _sides(pipeline: Any, scale: int) -> range:
    config = denoiser_of(pipeline).config
    patch = config.get("patch_size")
    # Transformers that name no patch size of their own have their latents packed two by two.
    patch = 1 if hasattr(pipeline, "unet") else patch if isinstance(patch, int) and patch > 1 else 2
    step = lcm(8, scale * patch)
    positions = config.get("pos_embed_max_size") or MAX_SIDE
    return range(2 * step, min(MAX_SIDE, positions * patch * scale) + 1, step)
