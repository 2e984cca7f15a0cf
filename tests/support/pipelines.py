"""Tiny random pipelines of each image family, and the plain diffusers call that they are held to."""

from functools import cache
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import diffusers
import numpy as np
import torch
import transformers
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from PIL import Image

import playground
from tests.support.oracle import ORACLE

CIFAR = "google/ddpm-cifar10-32"
FAMILIES = ("sd", "sdxl", "sd3", "flux")
WIDTH = 32

_scratch = TemporaryDirectory()
_LAYERS = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
_QWEN = {"vocab_size": 320, "num_key_value_heads": 2, **_LAYERS}
_ONE_BLOCK = {"num_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2}
_BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def clip_tokenizer():
    pieces = ["<|startoftext|>", "<|endoftext|>", *ascii_lowercase, *(f"{c}</w>" for c in ascii_lowercase)]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)


def _clip(suffix="", model_class=transformers.CLIPTextModel):
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.CLIPTextConfig(vocab_size=64, projection_dim=WIDTH, **ids, **_LAYERS)
    return {f"text_encoder{suffix}": model_class(config), f"tokenizer{suffix}": clip_tokenizer()}


def _t5(suffix, width=WIDTH):
    pieces = [(piece, 0.0) for piece in ["<pad>", "</s>", "<unk>", "▁", *ascii_lowercase]]
    config = transformers.T5Config(
        vocab_size=64, d_model=width, d_kv=8, d_ff=WIDTH, num_layers=1, num_heads=2
    )
    tokenizer = transformers.T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=512)
    return {f"text_encoder{suffix}": transformers.T5EncoderModel(config), f"tokenizer{suffix}": tokenizer}


def _vae(levels=2, model_class=diffusers.AutoencoderKL, **more):
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * levels,
        "up_block_types": ["UpDecoderBlock2D"] * levels,
    }
    return model_class(
        block_out_channels=[16] * levels, norm_num_groups=2, mid_block_add_attention=False, **blocks, **more
    )


def _unet(**more):
    return diffusers.UNet2DConditionModel(
        block_out_channels=(WIDTH, WIDTH),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        norm_num_groups=8,
        **{"cross_attention_dim": WIDTH, "sample_size": 16} | more,
    )


def _sd(**parts):
    usual = {
        "vae": _vae(),
        "unet": _unet(),
        "scheduler": diffusers.PNDMScheduler(skip_prk_steps=True, **_BETAS),
    }
    usual |= {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    return diffusers.StableDiffusionPipeline(**usual | _clip() | parts)


def _checked(threshold):
    """A real safety checker, which flags every picture whose likeness to a concept passes the threshold."""
    vision = {"image_size": 32, "patch_size": 16, **_LAYERS}
    checker = StableDiffusionSafetyChecker(
        transformers.CLIPConfig(vision_config=vision, projection_dim=WIDTH)
    )
    checker.concept_embeds_weights.data.fill_(threshold)
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    return _sd(safety_checker=checker, feature_extractor=processor, requires_safety_checker=True)


def _sdxl():
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    unet = _unet(cross_attention_dim=2 * WIDTH, projection_class_embeddings_input_dim=6 * 8 + WIDTH, **added)
    encoders = _clip() | _clip("_2", transformers.CLIPTextModelWithProjection)
    scheduler = diffusers.EulerDiscreteScheduler(timestep_spacing="leading", **_BETAS)
    return diffusers.StableDiffusionXLPipeline(vae=_vae(), unet=unet, scheduler=scheduler, **encoders)


def _sd3():
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=16,
        in_channels=16,
        out_channels=16,
        num_layers=1,
        attention_head_dim=8,
        num_attention_heads=4,
        joint_attention_dim=2 * WIDTH,
        caption_projection_dim=WIDTH,
        pooled_projection_dim=2 * WIDTH,
        pos_embed_max_size=24,
    )
    projected = transformers.CLIPTextModelWithProjection
    encoders = _clip("", projected) | _clip("_2", projected) | _t5("_3", 2 * WIDTH)
    vae = _vae(latent_channels=16, shift_factor=0.06, scaling_factor=1.5)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    return diffusers.StableDiffusion3Pipeline(
        transformer=transformer, vae=vae, scheduler=scheduler, **encoders
    )


def _flux(guidance_embeds=True):
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        axes_dims_rope=(4, 4, 8),
        guidance_embeds=guidance_embeds,
    )
    vae = _vae(latent_channels=16, shift_factor=0.12, scaling_factor=0.36)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    return diffusers.FluxPipeline(
        transformer=transformer, vae=vae, scheduler=scheduler, **_clip(), **_t5("_2")
    )


def _qwen(text_encoder):
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(ORACLE / "a2d-qwen3-mdlm")
    return {"text_encoder": text_encoder, "tokenizer": tokenizer}


def _z_image():
    transformer = diffusers.ZImageTransformer2DModel(
        dim=WIDTH,
        n_layers=1,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=WIDTH,
        axes_dims=[8, 4, 4],
    )
    for token in (transformer.x_pad_token, transformer.cap_pad_token):  # they start uninitialised
        token.data.fill_(1)
    return diffusers.ZImagePipeline(
        transformer=transformer,
        vae=_vae(latent_channels=16, shift_factor=0.12, scaling_factor=0.36),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        **_qwen(transformers.Qwen3Model(transformers.Qwen3Config(head_dim=8, **_QWEN))),
    )


def _klein(is_distilled=True):
    transformer = diffusers.Flux2Transformer2DModel(
        in_channels=16,
        joint_attention_dim=3 * WIDTH,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
        num_single_layers=1,
        **_ONE_BLOCK,
    )
    config = transformers.Qwen3Config(head_dim=8, **_QWEN | {"num_hidden_layers": 28})  # it reads layer 27
    return diffusers.Flux2KleinPipeline(
        transformer=transformer,
        vae=_vae(model_class=diffusers.AutoencoderKLFlux2, latent_channels=4),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        is_distilled=is_distilled,
        **_qwen(transformers.Qwen3ForCausalLM(config)),
    )


def _qwen_image():
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 2, 4]}
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": WIDTH,
    }
    config = transformers.Qwen2_5_VLConfig(
        text_config=_QWEN | {"rope_parameters": rope}, vision_config=vision
    )
    return diffusers.QwenImagePipeline(
        transformer=diffusers.QwenImageTransformer2DModel(
            joint_attention_dim=WIDTH, axes_dims_rope=(8, 4, 4), **_ONE_BLOCK
        ),
        vae=diffusers.AutoencoderKLQwenImage(
            base_dim=4, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[False]
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **_qwen(transformers.Qwen2_5_VLForConditionalGeneration(config)),
    )


def _pixart():
    """A family that the playground has no row for."""
    transformer = diffusers.PixArtTransformer2DModel(
        sample_size=32,
        num_layers=1,
        attention_head_dim=8,
        num_attention_heads=3,
        cross_attention_dim=24,
        caption_channels=WIDTH,
    )
    scheduler = diffusers.DPMSolverMultistepScheduler()
    return diffusers.PixArtSigmaPipeline(transformer=transformer, vae=_vae(4), scheduler=scheduler, **_t5(""))


def _ddpm():
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = diffusers.UNet2DModel(16, block_out_channels=(WIDTH, WIDTH), layers_per_block=1, **blocks)
    return diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())


_BUILDERS = {
    "sd": _sd,
    "sdxl": _sdxl,
    "sd3": _sd3,
    "flux": _flux,
    "Z-Image-Turbo": _z_image,
    "klein": _klein,
    "klein-base": lambda: _klein(is_distilled=False),
    "qwen-image": _qwen_image,
    "pixart": _pixart,
    "ddpm": _ddpm,
    "schnell": lambda: _flux(guidance_embeds=False),
    "eightfold": lambda: _sd(vae=_vae(4), unet=_unet(sample_size=8)),
    "inpainting": lambda: _sd(unet=_unet(in_channels=9)),
    "lenient": lambda: _checked(2),
    "strict": lambda: _checked(-2),
}


@cache
def folder(name):
    path = Path(_scratch.name) / name
    with torch.random.fork_rng():
        torch.manual_seed(0)
        _BUILDERS[name]().save_pretrained(path)
    return path


@cache
def engine(name):
    return playground.load(CIFAR if name == "cifar" else folder(name), device="cpu")


@cache
def plain(name, task=""):
    """diffusers' own loading, of the family's pipeline for "", "Img2Img" or "Inpaint"."""
    if task:
        task_class = getattr(diffusers, type(plain(name)).__name__.replace("Pipeline", f"{task}Pipeline"))
        return task_class.from_pretrained(folder(name))
    return diffusers.DiffusionPipeline.from_pretrained(CIFAR if name == "cifar" else folder(name))


def generators(seed, count=1):
    return [torch.Generator("cpu").manual_seed(seed + i) for i in range(count)]


def pixels(images):
    return np.stack([np.asarray(image) for image in images]).astype(int)


def same(images, others):
    return np.array_equal(pixels(images), pixels(others))


def photo(size=(32, 32)):
    """Red on the left, and brighter towards the bottom."""
    picture = Image.linear_gradient("L").resize(size).convert("RGB")
    picture.paste("red", (0, 0, size[0] // 2, size[1]))
    return picture


def left_half(size=(32, 32)):
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    return mask
