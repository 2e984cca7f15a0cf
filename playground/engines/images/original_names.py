"""The names that a network's tensors have in its authors' code, and so in single files and most LoRAs.

diffusers converts whole files, in memory, and drops what it does not know. With a name for each tensor,
they can be read one at a time, and those that are left over can be reported.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from playground.models.weights import Replacement, renamed

Renames = dict[str, Replacement]  # by pattern


@dataclass(frozen=True)
class Original:
    """Where one of diffusers' tensors is in the authors' checkpoint."""

    name: str
    height: int  # the rows of the authors' tensor, which may hold several of diffusers'
    rows: tuple[slice, ...]  # those that make this one, in order

    def cut(self, whole: Tensor) -> Tensor:
        is_all = self.rows == (slice(0, self.height),)
        return whole if is_all else torch.cat([whole[rows] for rows in self.rows])


_FLUX: Renames = {
    r"^time_\w+_embed\.timestep_embedder": "time_in",
    r"^time_\w+_embed\.text_embedder": "vector_in",
    r"^time_\w+_embed\.guidance_embedder": "guidance_in",
    r"_in\.linear_1": "_in.in_layer",
    r"_in\.linear_2": "_in.out_layer",
    r"^context_embedder": "txt_in",
    r"^x_embedder": "img_in",
    r"^proj_out": "final_layer.linear",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
    r"(_stream_modulation\w*)\.linear": r"\1.lin",
    r"^single_transformer_blocks": "single_blocks",
    r"^(single_blocks\.\d+)\.(attn\.to_[qkv]\w*|proj_mlp)": r"\1.linear1",
    r"^(single_blocks\.\d+)\.(attn\.to_out|proj_out)": r"\1.linear2",
    r"^(single_blocks\.\d+)\.attn\.norm": r"\1.norm.norm",
    r"\.norm\.linear": ".modulation.lin",
    r"^transformer_blocks": "double_blocks",
    r"norm1\.linear": "img_mod.lin",
    r"norm1_context\.linear": "txt_mod.lin",
    r"attn\.to_[qkv]": "img_attn.qkv",
    r"attn\.add_[qkv]_proj": "txt_attn.qkv",
    r"attn\.to_out\.0": "img_attn.proj",
    r"attn\.to_add_out": "txt_attn.proj",
    r"\.attn\.norm_added": ".txt_attn.norm.norm",
    r"\.attn\.norm": ".img_attn.norm.norm",
    r"norm_q\.weight": "query_norm.scale",
    r"norm_k\.weight": "key_norm.scale",
    r"\.ff\.": ".img_mlp.",
    r"\.ff_context\.": ".txt_mlp.",
    r"net\.0\.proj|linear_in": "0",
    r"net\.2|linear_out": "2",
}
_SD3: Renames = {
    r"^pos_embed\.pos_embed": "pos_embed",
    r"^pos_embed\.proj": "x_embedder.proj",
    r"^time_text_embed\.timestep_embedder": "t_embedder",
    r"^time_text_embed\.text_embedder": "y_embedder",
    r"linear_1": "mlp.0",
    r"linear_2": "mlp.2",
    r"^proj_out": "final_layer.linear",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
    r"^transformer_blocks\.(\d+)\.(?=\w+_context|attn\.\w*add)": r"joint_blocks.\1.context_block.",
    r"^transformer_blocks\.(\d+)\.": r"joint_blocks.\1.x_block.",
    r"norm1\w*\.linear": "adaLN_modulation.1",
    r"to_[qkv]|add_[qkv]_proj": "qkv",
    r"to_out\.0|to_add_out": "proj",
    r"norm_(added_)?([qk])": r"ln_\2",
    r"ff\w*\.net\.0\.proj": "mlp.fc1",
    r"ff\w*\.net\.2": "mlp.fc2",
}
_Z_IMAGE: Renames = {
    r"^all_(\w+)\.2-1": r"\1",
    r"to_[qkv]\.": "qkv.",
    r"to_out\.0": "out",
    r"norm_([qk])\.": r"\1_norm.",
}
_OPEN_CLIP: Renames = {
    r"^text_model\.": "",
    r"^embeddings\.position_embedding\.weight": "positional_embedding",
    r"^embeddings\.": "",
    r"^final_layer_norm": "ln_final",
    r"^encoder\.layers": "transformer.resblocks",
    r"layer_norm": "ln_",
    r"fc1": "c_fc",
    r"fc2": "c_proj",
    r"self_attn": "attn",
    r"[qkv]_proj\.": "in_proj_",
}
_RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}
_ORDER_OF_FUSED = ("q", "k", "v", "mlp")
_PART_OF_FUSED = re.compile(r"[._](q|k|v|mlp)(_proj)?\.\w+$")


def originals_of(network: Any) -> dict[str, Original]:
    """For each tensor of the network, which needs no weights. A CLIP model gets OpenCLIP's names."""
    tensors = {name: tensor for name, tensor in network.state_dict().items() if tensor.ndim}
    renames, fused = _renames_for(network), defaultdict(list)
    for name in tensors:
        fused[renamed(name, renames)].append(name)
    originals = {}
    for original, names in fused.items():
        height, start = sum(len(tensors[name]) for name in names), 0
        for name in sorted(names, key=_place_when_fused):
            stop = start + len(tensors[name])
            swapped = (slice(height // 2, height), slice(0, height // 2))
            rows = swapped if _has_swapped_halves(network, name) else (slice(start, stop),)
            originals[name], start = Original(original, height, rows), stop
    return originals


def _place_when_fused(name: str) -> int:
    return _ORDER_OF_FUSED.index(part[1]) if (part := _PART_OF_FUSED.search(name)) else 0


def _has_swapped_halves(network: Any, name: str) -> bool:
    """In this layer diffusers has the scale before the shift, and the authors have the shift first."""
    owner = network.get_submodule(".".join(name.split(".")[:-2]))
    return type(owner).__name__ == "AdaLayerNormContinuous" and bool(_renames_for(network))


def _renames_for(network: Any) -> Renames:
    match type(network).__name__:
        case "UNet2DConditionModel":
            return _for_a_unet(network)
        case "AutoencoderKL":
            return _for_an_autoencoder(len(network.config.block_out_channels))
        case "AutoencoderKLFlux2":
            inner = {r"^quant_conv": "encoder.quant_conv", r"^post_quant_conv": "decoder.post_quant_conv"}
            return _for_an_autoencoder(len(network.config.block_out_channels)) | inner
        case "AutoencoderKLQwenImage":
            return _for_wans_autoencoder(network.config.num_res_blocks + 2)
        case "FluxTransformer2DModel" | "Flux2Transformer2DModel":
            return _FLUX
        case "SD3Transformer2DModel":
            return _SD3
        case "ZImageTransformer2DModel":
            return _Z_IMAGE
        case "CLIPTextModel" | "CLIPTextModelWithProjection":
            return _OPEN_CLIP
    return {}


def _for_a_unet(unet: Any) -> Renames:
    """The authors number the layers of all levels in one row. Each has a resnet, and maybe more after it."""
    a_level, slot = len(unet.up_blocks[0].resnets), {"resnets": 0, "attentions": 1}

    def upsampler(match: re.Match[str]) -> str:
        level = int(match[1])
        return f"output_blocks.{a_level * (level + 1) - 1}.{1 + hasattr(unet.up_blocks[level], 'attentions')}"

    return {
        rf"(resnets\.\d+)\.({'|'.join(_RESNET)})\.": lambda m: f"{m[1]}.{_RESNET[m[2]]}.",
        r"^time_embedding\.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
        r"^add_embedding\.linear_(\d)": lambda m: f"label_emb.0.{2 * int(m[1]) - 2}",
        r"^conv_in": "input_blocks.0.0",
        r"^conv_norm_out": "out.0",
        r"^conv_out": "out.2",
        r"^down_blocks\.(\d+)\.downsamplers\.0\.conv": lambda m: (
            f"input_blocks.{a_level * (int(m[1]) + 1)}.0.op"
        ),
        r"^up_blocks\.(\d+)\.upsamplers\.0(?=\.conv\.)": upsampler,
        r"^down_blocks\.(\d+)\.(resnets|attentions)\.(\d+)": lambda m: (
            f"input_blocks.{a_level * int(m[1]) + int(m[3]) + 1}.{slot[m[2]]}"
        ),
        r"^up_blocks\.(\d+)\.(resnets|attentions)\.(\d+)": lambda m: (
            f"output_blocks.{a_level * int(m[1]) + int(m[3])}.{slot[m[2]]}"
        ),
        r"^mid_block\.(resnets|attentions)\.(\d+)": lambda m: f"middle_block.{slot[m[1]] + 2 * int(m[2])}",
    }


def _for_an_autoencoder(levels: int) -> Renames:
    return {
        r"conv_norm_out": "norm_out",
        r"conv_shortcut": "nin_shortcut",
        r"down_blocks": "down",
        r"up_blocks\.(\d+)": lambda m: f"up.{levels - 1 - int(m[1])}",
        r"mid_block\.resnets\.(\d+)": lambda m: f"mid.block_{int(m[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"group_norm": "norm",
        r"to_out\.0": "proj_out",
        r"to_([qkv])": r"\1",
        r"resnets": "block",
        r"samplers\.0": "sample",
    }


def _for_wans_autoencoder(a_level: int) -> Renames:
    """Qwen-Image's is of that kind. `a_level` counts a decoder level's resnets and its upsampler."""
    places = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
    return {
        r"(?<=\d\.)(norm|conv)[12]": lambda m: f"residual.{places[m[0]]}",
        r"conv_shortcut": "shortcut",
        r"mid_block\.resnets\.(\d)": lambda m: f"middle.{2 * int(m[1])}",
        r"mid_block\.attentions\.0": "middle.1",
        r"down_blocks": "downsamples",
        r"up_blocks\.(\d+)\.resnets\.(\d+)": lambda m: f"upsamples.{a_level * int(m[1]) + int(m[2])}",
        r"up_blocks\.(\d+)\.upsamplers\.0": lambda m: f"upsamples.{a_level * (int(m[1]) + 1) - 1}",
        r"norm_out": "head.0",
        r"conv_out": "head.2",
        r"conv_in|^quant_conv": "conv1",
        r"^post_quant_conv": "conv2",
    }
