"""Fits the autoencoder's work into the memory that is left. It needs more than any other network."""

from typing import Any

import torch

# The decoder's peak, in full-size feature maps of its last block, with the convolutions' workspace.
_FEATURE_MAPS = 17
_USUAL_CHANNELS, _USUAL_SIDE = 128, 1024
_SMALLEST_TILE = 16  # in latents
_MOST_KEPT_FREE = 2 * 10**9  # enough for a denoiser's step, and for large tiles


def bytes_to_decode(autoencoder: Any, pixels: int, dtype: torch.dtype) -> int:
    config = autoencoder.config
    channels: int = (config.get("block_out_channels") or [_USUAL_CHANNELS])[0]
    upcast = dtype == torch.float16 and config.get("force_upcast")
    return _FEATURE_MAPS * channels * pixels * (4 if upcast else dtype.itemsize)


def working_memory(autoencoder: Any, dtype: torch.dtype) -> int:
    """What a card must keep free beside a pipeline's weights."""
    if autoencoder is None:
        return 0
    side = autoencoder.config.get("sample_size")
    pixels = (side if isinstance(side, int) else _USUAL_SIDE) ** 2
    return min(bytes_to_decode(autoencoder, pixels, dtype), _MOST_KEPT_FREE)


def fit(autoencoder: Any, size: tuple[int, int], count: int, spare: int | None) -> bool:
    """Have it take all pictures at once, else one at a time, else in tiles. True for tiles."""
    if spare is None or not hasattr(autoencoder, "use_tiling"):
        return False

    def fits(pixels: int) -> bool:
        return bytes_to_decode(autoencoder, pixels, autoencoder.dtype) <= spare

    autoencoder.use_slicing = not fits(count * size[0] * size[1])
    autoencoder.use_tiling = tiles = not fits(size[0] * size[1])
    if not (tiles and hasattr(autoencoder, "tile_latent_min_size")):  # Qwen-Image's tiles are small already
        return tiles
    # Its own tiles are as large as the pictures that it was trained on, and would save nothing on those.
    scale, side = 2 ** (len(autoencoder.config.block_out_channels) - 1), _SMALLEST_TILE
    while fits((2 * side * scale) ** 2):
        side *= 2
    autoencoder.tile_latent_min_size, autoencoder.tile_sample_min_size = side, side * scale
    return bool(max(size) > side * scale)
