"""Random LoRA adapters for the tiny models, in the layouts that trainers save."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

from tests.support.oracle import ORACLE

QUERY = "model.layers.0.self_attn.q_proj"
RANK, ALPHA = 2, 4


def matrices(shape):
    generator = torch.Generator().manual_seed(0)
    return [0.3 * torch.randn(size, generator=generator) for size in ((RANK, shape[1]), (shape[0], RANK))]


def text_adapter(folder, base="dream", layer=QUERY, **config):
    folder.mkdir(parents=True)
    down, up = matrices(load_file(ORACLE / base / "model.safetensors")[f"{layer}.weight"].shape)
    name = f"base_model.model.{layer}"
    save_file(
        {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}, folder / "adapter_model.safetensors"
    )
    usual = {
        "peft_type": "LORA",
        "r": RANK,
        "lora_alpha": ALPHA,
        "target_modules": [layer.rpartition(".")[2]],
    }
    config = usual | {"base_model_name_or_path": str(ORACLE / base)} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def merged_by_hand(folder, base, adapter, weight=1):
    file = shutil.copytree(ORACLE / base, folder) / "model.safetensors"
    tensors = {name: tensor.float().clone() for name, tensor in load_file(file).items()}
    (name, down), (_, up) = sorted(load_file(adapter / "adapter_model.safetensors").items())
    tensors[name.removeprefix("base_model.model.").replace(".lora_A", "")] += (
        weight * ALPHA / RANK * up @ down
    )
    save_file(tensors, file)
    return folder


def image_adapter(file, pipeline, layout="diffusers"):
    """On the attention of the denoiser and of the first text encoder."""
    denoiser = "unet" if hasattr(pipeline, "unet") else "transformer"
    parts = [denoiser, "text_encoder"] if "CLIP" in type(pipeline.text_encoder).__name__ else [denoiser]
    tensors = {}
    for part in parts:
        for name, layer in getattr(pipeline, part).named_modules():
            if not name.endswith(("to_q", "q_proj", "out_proj")):
                continue
            down, up = matrices(layer.weight.shape)
            if layout == "kohya":
                key = ("lora_unet_" if part == denoiser else "lora_te_text_model_") + name.replace(".", "_")
                tensors |= {f"{key}.lora_down.weight": down, f"{key}.lora_up.weight": up * RANK / ALPHA}
                tensors[f"{key}.alpha"] = torch.tensor(float(ALPHA))
            else:
                tensors |= {f"{part}.{name}.lora_A.weight": down, f"{part}.{name}.lora_B.weight": up}
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, file)
    return file
