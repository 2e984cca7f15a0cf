"""The sizes of published networks, as far as they differ from their classes' defaults."""

CLIP_L = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
CLIP_G = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 20}
SD_UNET = {"cross_attention_dim": 768, "sample_size": 64}
SDXL_UNET = {
    "block_out_channels": [320, 640, 1280],
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
    "transformer_layers_per_block": [1, 2, 10],
    "cross_attention_dim": 2048,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}
VAE = {
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
}
CLIP_H = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16}
CLIP_VISION = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "patch_size": 14,
}
T5_XXL = {
    "d_model": 4096,
    "d_ff": 10240,
    "num_layers": 24,
    "num_heads": 64,
    "feed_forward_proj": "gated-gelu",
}
QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
QWEN_VL_7B = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {"hidden_size": 1280, "intermediate_size": 3420, "out_hidden_size": 3584},
}
TINY_UNET = SD_UNET | {
    "block_out_channels": [320, 640, 1280],
    "down_block_types": ["CrossAttnDownBlock2D"] * 3,
    "up_block_types": ["CrossAttnUpBlock2D"] * 3,
    "mid_block_type": None,
    "layers_per_block": 1,
}
SD35_MEDIUM = {
    "num_layers": 24,
    "num_attention_heads": 24,
    "caption_projection_dim": 1536,
    "pos_embed_max_size": 384,
    "qk_norm": "rms_norm",
    "dual_attention_layers": list(range(13)),
}
KLEIN_4B = {
    "num_layers": 5,
    "num_single_layers": 20,
    "num_attention_heads": 24,
    "joint_attention_dim": 7680,
    "guidance_embeds": False,
}

_CLIP_TOKENIZER, _T5_TOKENIZER = ("transformers", "CLIPTokenizer"), ("transformers", "T5TokenizerFast")
_FLOW = {"scheduler": ("diffusers", "FlowMatchEulerDiscreteScheduler")}
_WIDE_VAE = {"vae": ("diffusers", "AutoencoderKL", VAE | {"latent_channels": 16})}
_SD = {
    "_class_name": "StableDiffusionPipeline",
    "scheduler": ("diffusers", "PNDMScheduler"),
    "tokenizer": _CLIP_TOKENIZER,
    "text_encoder": ("transformers", "CLIPTextModel", CLIP_L),
    "unet": ("diffusers", "UNet2DConditionModel", SD_UNET),
    "vae": ("diffusers", "AutoencoderKL", VAE),
    "safety_checker": [None, None],
}
_SDXL = _SD | {
    "_class_name": "StableDiffusionXLPipeline",
    "tokenizer_2": _CLIP_TOKENIZER,
    "text_encoder_2": ("transformers", "CLIPTextModelWithProjection", CLIP_G | {"projection_dim": 1280}),
    "unet": ("diffusers", "UNet2DConditionModel", SDXL_UNET),
}
# Each model_index.json. A network's entry has its config after its library and its class.
PIPELINES = {
    "stabilityai/sd-turbo": _SD
    | {
        "text_encoder": ("transformers", "CLIPTextModel", CLIP_H),
        "unet": (*_SD["unet"][:2], SD_UNET | {"cross_attention_dim": 1024, "use_linear_projection": True}),
    },
    "segmind/tiny-sd": _SD | {"unet": ("diffusers", "UNet2DConditionModel", TINY_UNET)},
    "stable-diffusion-v1-5/stable-diffusion-v1-5": _SD
    | {
        "feature_extractor": ("transformers", "CLIPImageProcessor"),
        "safety_checker": (
            "stable_diffusion",
            "StableDiffusionSafetyChecker",
            {"vision_config": CLIP_VISION, "projection_dim": 768},
        ),
    },
    "stabilityai/sdxl-turbo": _SDXL,
    "stabilityai/stable-diffusion-xl-base-1.0": _SDXL,
    "stabilityai/stable-diffusion-3.5-medium": {
        "_class_name": "StableDiffusion3Pipeline",
        **_FLOW,
        **_WIDE_VAE,
        "tokenizer": _CLIP_TOKENIZER,
        "tokenizer_2": _CLIP_TOKENIZER,
        "tokenizer_3": _T5_TOKENIZER,
        "text_encoder": ("transformers", "CLIPTextModelWithProjection", CLIP_L | {"projection_dim": 768}),
        "text_encoder_2": _SDXL["text_encoder_2"],
        "text_encoder_3": ("transformers", "T5EncoderModel", T5_XXL),
        "transformer": ("diffusers", "SD3Transformer2DModel", SD35_MEDIUM),
    },
    "black-forest-labs/FLUX.1-schnell": {
        "_class_name": "FluxPipeline",
        **_FLOW,
        **_WIDE_VAE,
        "tokenizer": _CLIP_TOKENIZER,
        "tokenizer_2": _T5_TOKENIZER,
        "text_encoder": _SD["text_encoder"],
        "text_encoder_2": ("transformers", "T5EncoderModel", T5_XXL),
        "transformer": ("diffusers", "FluxTransformer2DModel", {}),
    },
    "black-forest-labs/FLUX.2-klein-4B": {
        "_class_name": "Flux2KleinPipeline",
        "is_distilled": True,
        **_FLOW,
        "tokenizer": ("transformers", "Qwen2TokenizerFast"),
        "text_encoder": ("transformers", "Qwen3ForCausalLM", QWEN3_4B),
        "transformer": ("diffusers", "Flux2Transformer2DModel", KLEIN_4B),
        "vae": ("diffusers", "AutoencoderKLFlux2", {}),
    },
    "Tongyi-MAI/Z-Image-Turbo": {
        "_class_name": "ZImagePipeline",
        **_FLOW,
        **_WIDE_VAE,
        "tokenizer": ("transformers", "Qwen2Tokenizer"),
        "text_encoder": ("transformers", "Qwen3Model", QWEN3_4B),
        "transformer": ("diffusers", "ZImageTransformer2DModel", {}),
    },
    "Qwen/Qwen-Image": {
        "_class_name": "QwenImagePipeline",
        **_FLOW,
        "tokenizer": ("transformers", "Qwen2Tokenizer"),
        "text_encoder": ("transformers", "Qwen2_5_VLForConditionalGeneration", QWEN_VL_7B),
        "transformer": ("diffusers", "QwenImageTransformer2DModel", {}),
        "vae": ("diffusers", "AutoencoderKLQwenImage", {}),
    },
}
