"""Merges LoRA adapters into a pipeline's networks. diffusers reads the many layouts that they come in."""

import re
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer

from playground.engines.images.families import denoiser_of
from playground.engines.loading.adapters.files import AdapterFiles
from playground.engines.loading.adapters.merging import PeftAdapter, Pending
from playground.engines.loading.weights import tensor_shapes
from playground.errors import PlaygroundError

_NO_PLACE = "its layers are not this model's"
_FIRST_MATRIX = re.compile(r"(lora[._](A|down)|lora_linear_layer\.down)(\.\w+)?\.weight$|lokr_w1(_a)?$")


def count_layers(files: AdapterFiles) -> int:
    """Those that it changes, from its header. A file that is no LoRA is refused."""
    names, name = tensor_shapes(files.repository, files.filename), files.adapter.name
    if any("dora_scale" in key for key in names):  # diffusers would drop those tensors
        raise PlaygroundError(f"{name} is a DoRA, which diffusers cannot read. Use a plain LoRA.", "adapter")
    if not (count := sum(bool(_FIRST_MATRIX.search(key)) for key in names)):
        message = f"{name} holds no LoRA matrices. Name a LoRA; a whole checkpoint goes in as the model."
        raise PlaygroundError(message, "adapter")
    return count


def merge(pipeline: Any, files: AdapterFiles, model: str) -> str | None:
    """Gives a notice if some of it found no place."""
    if files.config is not None:
        _merge_peft(denoiser_of(pipeline), PeftAdapter(files, model))
        return None
    if not hasattr(pipeline, "load_lora_weights"):
        raise PlaygroundError(f"diffusers has no LoRA support for {model}. Leave adapter out.", "adapter")
    networks = {name: part for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}
    try:
        pipeline.load_lora_weights(files.path.parent, weight_name=files.path.name, use_safetensors=True)
        layers = {
            name: sum(isinstance(one, BaseTunerLayer) for one in net.modules())
            for name, net in networks.items()
        }
        # Left to itself, FLUX's pipeline would fuse the denoiser's part alone.
        adapted = [name for name, count in layers.items() if count]
        pipeline.fuse_lora(adapted, lora_scale=files.adapter.weight, safe_fusing=True)
    except Exception as error:  # each converter raises its own, and fusing does if no layer was adapted
        if "NaN" in str(error):
            raise files.repository.damaged(files.filename, "it holds NaN or infinity") from error
        cause = "its matrices have other sizes" if "size mismatch" in str(error) else _NO_PLACE
        raise files.mismatch(model, cause) from error
    pipeline.unload_lora_weights()
    for network in networks.values():
        network.eval().requires_grad_(False)
    if (placed := sum(layers.values())) < (count := count_layers(files)):
        return f"Only {placed} of the {count} layers of the adapter {files.title} are in this model."
    return None


@torch.no_grad()
def _merge_peft(network: torch.nn.Module, adapter: PeftAdapter) -> None:
    weights = dict(network.named_parameters())
    for name, merged in adapter.merged_into(weights).items():
        if isinstance(merged, Pending):
            weights[name].copy_(merged[...])
