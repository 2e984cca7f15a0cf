"""Cheap pictures of latents, so that only the result needs the full decoder."""

from copy import deepcopy
from typing import Any

import torch
from diffusers import AutoencoderTiny
from PIL import Image, ImageFilter
from torch.nn import functional

from playground import data_uris
from playground.engines.images.noise import Noise

_LONGEST_SIDE = 512
_LONGEST_LOSSLESS_SIDE = 64
_FITTED_LATENT_SIDE = 24
_RIDGE = 0.01
_BLURRED_SIDE = 8


class Previewer:
    """Turns a step's tensors into pictures. Without an autoencoder, they are pictures already."""

    def __init__(self, autoencoder: Any, tiny: Any, scale: int) -> None:
        self._tiny: Any = autoencoder if isinstance(autoencoder, AutoencoderTiny) else tiny
        self._scale = scale
        self._projection = _fit_projection(autoencoder, scale) if autoencoder else None

    def starting_noise(
        self, noise: Noise, size: tuple[int, int], dtype: torch.dtype, channels: int, patch: int = 1
    ) -> torch.Tensor:
        """The pipeline's first draw from each seed. `channels` counts for models without latents."""
        scale = self._scale * patch
        shape = (1, (self._channels or channels) * patch**2, size[1] // scale, size[0] // scale)
        with noise.varied():
            return torch.cat([torch.randn(shape, generator=one, dtype=dtype) for one in noise.generators])

    def samples(self, latents: torch.Tensor, size: tuple[int, int]) -> list[Image.Image]:
        """Noise has no detail that a decoder could bring out, so it is always projected."""
        return _to_images(self._project(self._as_grid(latents, size)))

    def guesses(self, latents: torch.Tensor, size: tuple[int, int]) -> list[Image.Image]:
        grid = self._as_grid(latents, size)
        if self._tiny is None:
            return _to_images(self._project(grid))
        # At full size it has a tenth of the arithmetic of a guided step, which a CPU cannot spare.
        shrink = min(0.5 if grid.device.type == "cpu" else 1, _LONGEST_SIDE / max(size))
        smaller = [max(1, round(side * shrink)) for side in grid.shape[2:]]
        # On the CPU, since MPS pools only to sizes that divide evenly.
        pooled = functional.adaptive_avg_pool2d(grid.cpu().float(), (smaller[0], smaller[1]))
        return _to_images(self._tiny.decode(pooled.to(grid.device, self._tiny.dtype)).sample)

    @property
    def _channels(self) -> int:
        return 0 if self._projection is None else len(self._projection) - 1

    def _as_grid(self, latents: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
        """(image, channel, row, column), whatever the pipeline's own layout."""
        if latents.ndim == 3:  # FLUX and its kin: a row of patches
            rows = max(1, round((latents.shape[1] * size[1] / size[0]) ** 0.5))
            columns = latents.shape[1] // rows
            latents = latents[:, : rows * columns].transpose(1, 2).unflatten(2, (rows, columns))
        latents = latents.flatten(1, -3)  # autoencoders made for video add an axis of one frame
        return functional.pixel_shuffle(latents, 2) if latents.shape[1] == 4 * self._channels else latents

    def _project(self, grid: torch.Tensor) -> torch.Tensor:
        grid = grid.float().cpu()
        if self._projection is None or grid.shape[1] != self._channels:
            return grid[:, :3] if grid.shape[1] >= 3 else grid[:, :1].expand(-1, 3, -1, -1)
        weights, bias = self._projection[:-1], self._projection[-1]
        return torch.einsum("nchw,cd->ndhw", grid, weights) + bias[:, None, None]


def encode(image: Image.Image) -> str:
    if max(image.size) <= _LONGEST_LOSSLESS_SIDE:
        return data_uris.from_image(image, compress_level=1)
    return data_uris.from_image(image, "jpeg", quality=85)


def shrunk(image: Image.Image, longest_side: int = _LONGEST_SIDE) -> Image.Image:
    small = image.copy()
    small.thumbnail((longest_side, longest_side))
    return small


def blur(image: Image.Image) -> Image.Image:
    """The detail is thrown away, not hidden, so that no client can bring it back."""
    small = shrunk(image, _BLURRED_SIDE)
    enlarged = small.resize((4 * small.width, 4 * small.height), Image.Resampling.BICUBIC)
    return enlarged.filter(ImageFilter.GaussianBlur(2))


def _to_images(pixels: torch.Tensor) -> list[Image.Image]:
    levels = (pixels.float().nan_to_num() * 127.5 + 127.5).round().clamp(0, 255).to(torch.uint8)
    return [shrunk(Image.fromarray(array)) for array in levels.permute(0, 2, 3, 1).cpu().numpy()]


@torch.no_grad()
def _fit_projection(autoencoder: Any, scale: int) -> torch.Tensor | None:
    """Ridge regression from latents to colours, on a picture that the model's own encoder has encoded."""
    if not hasattr(autoencoder, "encode"):
        return None
    picture = _test_picture(_FITTED_LATENT_SIDE * scale)
    # Some encoders overflow in float16, and most CPUs are slow in it.
    exact = autoencoder if autoencoder.dtype == torch.float32 else deepcopy(autoencoder).float()
    for_video = any(isinstance(module, torch.nn.Conv3d) for module in exact.modules())
    encoded = exact.encode((picture[:, :, None] if for_video else picture).to(exact.device))[0]
    latents = encoded if isinstance(encoded, torch.Tensor) else encoded.mode()
    latents = _as_the_denoiser_sees(latents.flatten(1, -3).cpu(), exact)
    colours = functional.adaptive_avg_pool2d(picture, (latents.shape[2], latents.shape[3]))
    x, y = latents[0].flatten(1).T.double(), colours[0].flatten(1).T.double()
    centred = x - x.mean(0)
    covariance = centred.T @ centred
    ridge = _RIDGE * covariance.diagonal().mean() * torch.eye(len(covariance))
    weights = torch.linalg.pinv(covariance + ridge) @ centred.T @ y
    return torch.cat([weights, (y.mean(0) - x.mean(0) @ weights)[None]]).float()


def _test_picture(side: int) -> torch.Tensor:
    """Patches of colour at every scale, with finer detail mostly in brightness, as in a photograph."""
    generator = torch.Generator().manual_seed(0)
    picture = torch.zeros(1, 3, side, side)
    for cells, channels in ((4, 3), (8, 3), (16, 1), (32, 1), (64, 1), (128, 1)):
        noise = torch.randn(1, channels, cells, cells, generator=generator) * cells**-0.5
        picture += functional.interpolate(noise, size=side, mode="bilinear")
    return picture.clamp(-1, 1)


def _as_the_denoiser_sees(latents: torch.Tensor, autoencoder: Any) -> torch.Tensor:
    if norm := getattr(autoencoder, "bn", None):  # FLUX.2's, with a value for each corner of a patch
        mean, variance = (
            v.cpu().reshape(-1, 4, 1).mean(1, True) for v in (norm.running_mean, norm.running_var)
        )
        return torch.div(latents - mean, torch.sqrt(variance + norm.eps))
    config = autoencoder.config

    def per_channel(name: str, default: float) -> torch.Tensor:
        return torch.tensor(config.get(name) or default).reshape(-1, 1, 1)

    centred = latents - per_channel("latents_mean", config.get("shift_factor") or 0.0)
    return centred * per_channel("scaling_factor", 1.0) / per_channel("latents_std", 1.0)
