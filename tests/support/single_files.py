"""The tiny pipelines as single files, under the tensor names of their original code."""

import re
import shutil

import torch
from safetensors.torch import save_file

from playground.engines.images.original_names import originals_of
from tests.support.pipelines import folder, plain

_RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}
_SLOT = {"resnets": 0, "attentions": 1}
_UNET = {
    r"(resnets\.\d)\.(\w+)": lambda m: f"{m[1]}.{_RESNET[m[2]]}",
    r"time_embedding\.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"down_blocks\.0\.downsamplers\.0\.conv": "input_blocks.2.0.op",
    r"up_blocks\.0\.upsamplers\.0": "output_blocks.1.2",
    r"down_blocks\.(\d)\.(\w+)\.0": lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{_SLOT[m[2]]}",
    r"up_blocks\.(\d)\.(\w+)\.(\d)": lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{_SLOT[m[2]]}",
    r"mid_block\.(\w+)\.(\d)": lambda m: f"middle_block.{_SLOT[m[1]] + 2 * int(m[2])}",
}
_VAE = {
    "conv_norm_out": "norm_out",
    r"down_blocks\.(\d)": r"down.\1",
    r"up_blocks\.(\d)": lambda m: f"up.{1 - int(m[1])}",
    r"mid_block\.resnets\.(\d)": lambda m: f"mid.block_{int(m[1]) + 1}",
    "resnets": "block",
    r"samplers\.0": "sample",
}
_PARTS = {
    "unet": ("model.diffusion_model.", _UNET),
    "vae": ("first_stage_model.", _VAE),
    "text_encoder": ("cond_stage_model.transformer.text_model.", {r"^text_model\.": ""}),
}


def original_tensors(parts=tuple(_PARTS)):
    tensors = {}
    for part in parts:
        prefix, renames = _PARTS[part]
        for name, tensor in getattr(plain("sd"), part).state_dict().items():
            for pattern, replacement in renames.items():
                name = re.sub(pattern, replacement, name)
            tensors[prefix + name] = tensor.contiguous()
    return tensors


def saved(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    return path


def under_original_names(network, tensors=None):
    tensors, fused = tensors or network.state_dict(), {}
    for name, original in originals_of(network).items():
        whole = fused.setdefault(
            original.name, tensors[name].new_zeros(original.height, *tensors[name].shape[1:])
        )
        whole[torch.cat([torch.arange(original.height)[rows] for rows in original.rows])] = tensors[name]
    return fused


_TEXT_ENCODERS = {
    "sd": ["cond_stage_model.model."],  # OpenCLIP, as version 2 has it
    "sdxl": ["conditioner.embedders.0.transformer.text_model.", "conditioner.embedders.1.model."],
    "sd3": [f"text_encoders.{name}.transformer." for name in ("clip_l", "clip_g", "t5xxl")],
    "flux": ["text_encoders.clip_l.transformer.text_model.", "text_encoders.t5xxl.transformer."],
    "Z-Image-Turbo": ["text_encoders.qwen3_4b.transformer.model."],
}


def as_one_file(name):
    pipeline, is_older = plain(name), name in ("sd", "sdxl")
    parts = {
        "model.diffusion_model.": under_original_names(pipeline.unet if is_older else pipeline.transformer),
        "first_stage_model." if is_older else "vae.": under_original_names(pipeline.vae),
    }
    for prefix, suffix in zip(_TEXT_ENCODERS[name], ("", "_2", "_3"), strict=False):
        encoder = getattr(pipeline, f"text_encoder{suffix}")
        parts[prefix] = encoder.state_dict() if ".transformer." in prefix else under_original_names(encoder)
        if ".transformer." not in prefix and "text_projection.weight" in parts[prefix]:
            parts[prefix]["text_projection"] = parts[prefix].pop("text_projection.weight").T.contiguous()
    return {
        prefix + key: tensor.clone() for prefix, tensors in parts.items() for key, tensor in tensors.items()
    }


def beside_its_configs(place, name, tensors):
    configs = shutil.copytree(folder(name), place / name, ignore=shutil.ignore_patterns("*.safetensors"))
    return saved(configs / "one.safetensors", tensors)
