"""Our table of the authors' tensor names, held to diffusers' converters."""

import diffusers
import pytest
import torch
import transformers
from diffusers.loaders import single_file_utils as theirs

from playground.engines.images.original_names import originals_of
from tests.support.published import CLIP_L, SD_UNET, SDXL_UNET, VAE
from tests.support.single_files import under_original_names

TWO = {"num_layers": 2, "num_single_layers": 2}
SD3 = {"num_layers": 3, "qk_norm": "rms_norm", "dual_attention_layers": (0,)}
NETWORKS = {
    "sd": (diffusers.UNet2DConditionModel, SD_UNET, theirs.convert_ldm_unet_checkpoint),
    "sdxl": (diffusers.UNet2DConditionModel, SDXL_UNET, theirs.convert_ldm_unet_checkpoint),
    "vae": (diffusers.AutoencoderKL, VAE, theirs.convert_ldm_vae_checkpoint),
    "qwen's vae": (diffusers.AutoencoderKLQwenImage, {}, theirs.convert_wan_vae_to_diffusers),
    "sd3": (diffusers.SD3Transformer2DModel, SD3, theirs.convert_sd3_transformer_checkpoint_to_diffusers),
    "flux": (
        diffusers.FluxTransformer2DModel,
        TWO | {"guidance_embeds": True},
        theirs.convert_flux_transformer_checkpoint_to_diffusers,
    ),
    "flux2": (
        diffusers.Flux2Transformer2DModel,
        TWO,
        theirs.convert_flux2_transformer_checkpoint_to_diffusers,
    ),
    "z-image": (
        diffusers.ZImageTransformer2DModel,
        {"n_layers": 2},
        theirs.convert_z_image_transformer_checkpoint_to_diffusers,
    ),
}


def numbered_rows(network):
    """One column of each tensor, in which no two rows of the network are alike."""
    tensors = enumerate(network.state_dict().items())
    return {name: (torch.arange(len(tensor)) + i * 10**6)[:, None] for i, (name, tensor) in tensors}


def assert_same(converted, tensors):
    assert converted.keys() == tensors.keys()
    assert [name for name in tensors if not torch.equal(converted[name], tensors[name])] == []


@pytest.mark.parametrize("name", NETWORKS)
def test_diffusers_converts_them_back(name):
    model_class, config, convert = NETWORKS[name]
    with torch.device("meta"):
        network = model_class(**config)
    tensors = numbered_rows(network)
    original = under_original_names(network, tensors)
    prefix = "model.diffusion_model." if name in ("sd", "sdxl") else ""
    assert_same(convert({prefix + key: t for key, t in original.items()}, config=network.config), tensors)
    assert_same({own: at.cut(original[at.name]) for own, at in originals_of(network).items()}, tensors)


def test_open_clips_names():
    with torch.device("meta"):
        network = transformers.CLIPTextModel(transformers.CLIPTextConfig(**CLIP_L))
    tensors = numbered_rows(network)
    original = {f"clip.{key}": tensor for key, tensor in under_original_names(network, tensors).items()}
    converted = theirs.convert_open_clip_checkpoint(network, original, "clip.")
    assert_same({key.removeprefix("text_model."): tensor for key, tensor in converted.items()}, tensors)
