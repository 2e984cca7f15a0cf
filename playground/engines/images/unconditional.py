"""Image to image and inpainting for models that work on pixels and take no prompt. diffusers has neither."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
from diffusers.image_processor import VaeImageProcessor
from diffusers.utils.torch_utils import randn_tensor
from PIL.Image import Image

from playground.settings.images import steps_at


class RepaintingPipeline(diffusers.DDPMPipeline):
    """Noises a picture part of the way and denoises it, as in SDEdit (Meng et al., 2021)."""

    unet: Any
    scheduler: Any
    _execution_device: torch.device
    maybe_free_model_hooks: Callable[[], None]

    @torch.no_grad()
    def __call__(
        self,
        image: Image | list[Image],
        strength: float,
        generator: list[torch.Generator],
        num_inference_steps: int,
        mask_image: Image | list[Image] | None = None,
    ) -> Any:
        unet, scheduler, device = self.unet, self.scheduler, self._execution_device
        processor: Any = VaeImageProcessor(do_resize=False, do_convert_grayscale=unet.config.in_channels == 1)
        picture = processor.preprocess(image).to(device, unet.dtype).expand(len(generator), -1, -1, -1)
        noise = randn_tensor(picture.shape, generator, device, unet.dtype)
        repainted = processor.preprocess(mask_image).to(device) > 0 if mask_image else None

        scheduler.set_timesteps(num_inference_steps)
        skipped = num_inference_steps - steps_at(num_inference_steps, strength)
        timesteps = scheduler.timesteps[skipped:]
        sample = scheduler.add_noise(picture, noise, timesteps[:1]) if skipped else noise
        for taken, timestep in enumerate(timesteps, 1):
            output = unet(sample, timestep).sample
            sample = scheduler.step(output, timestep, sample, generator=generator).prev_sample
            if repainted is not None:  # the rest is the picture itself, at the same level of noise
                following = timesteps[taken : taken + 1]
                rest = scheduler.add_noise(picture, noise, following) if len(following) else picture
                sample = torch.where(repainted, sample, rest)
        self.maybe_free_model_hooks()
        return diffusers.ImagePipelineOutput(processor.postprocess(sample))
