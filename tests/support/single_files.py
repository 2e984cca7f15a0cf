"""The tiny Stable Diffusion as one file, under the tensor names of its original code."""

import re

from safetensors.torch import save_file

from tests.support.pipelines import plain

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
