"""Merges a LoRA file into a pipeline's tensors. Each of its own tensors is used, or else reported.

diffusers' loader is not used: it gives all layers one alpha, drops the layers that its tables lack, and
needs the whole pipeline in memory before quantization.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from playground.engines.images.lora_changes import LayerChange, with_magnitudes
from playground.engines.images.original_names import Original, originals_of
from playground.errors import PlaygroundError
from playground.models.adapters import AdapterFiles, value_for_layer
from playground.models.weights import (
    Pending,
    Tensors,
    metadata_of,
    read_tensors,
    renamed,
    tensor_shapes,
    unused_notice,
)

DENOISERS = ("unet", "transformer")

_PEFTS_END = r"(\.default(_0)?)?(\.weight)?"
_SPELLINGS = {
    "down": rf"(lora_A|lora_down|lora\.down|lora_linear_layer\.down){_PEFTS_END}",
    "up": rf"(lora_B|lora_up|lora\.up|lora_linear_layer\.up){_PEFTS_END}",
    "mid": r"lora_mid\.weight",
    "up_bias": r"lora_B\.bias",
    "alpha": r"(lora\.down\.weight\.)?alpha",
    "dora_scale": rf"dora_scale|lora_magnitude_vector{_PEFTS_END}",
    "diff": "diff|w_norm",
    "diff_b": "diff_b|b_norm",
    "lycoris": r"(hada|lokr)_(w[12](_[ab])?|t[12])",
}
_KEY = re.compile(
    rf"(?P<layer>.+?)[._]({'|'.join(f'(?P<{part}>{end})' for part, end in _SPELLINGS.items())})"
)
_OLDER_NAMES = {
    r"(double_blocks\.\d+)\.processor\.(qkv|proj)_lora1": r"\1.img_attn.\2.lora",  # XLabs'
    r"(double_blocks\.\d+)\.processor\.(qkv|proj)_lora2": r"\1.txt_attn.\2.lora",
    r"\.processor\.": ".",  # the rest are early diffusers'
    r"self_attn\.to_(q|k|v|out)_lora": r"self_attn.\1_proj.lora",
    r"\.to_out_lora": ".to_out.0.lora",
}
_BEFORE_A_DENOISER = (
    *("", "unet_", "transformer_", "diffusion_model_", "model_diffusion_model_"),
    *("lora_unet_", "lora_transformer_", "lycoris_"),
)
_BEFORE_A_TEXT_ENCODER = {
    "text_encoder": ("lora_te_", "lora_te1_", "text_encoders_clip_l_transformer_"),
    "text_encoder_2": ("lora_te2_", "text_encoders_clip_g_transformer_"),
}
_BEFORE_T5 = ("lora_te3_", "text_encoders_t5xxl_transformer_")  # kohya calls it the third in FLUX too
_TRUNKS = ("", "text_model_", "model_")  # transformers' versions differ in whether they name these


@dataclass(frozen=True)
class _Target:
    """A layer of the pipeline, and where its rows are in the LoRA's layer."""

    network: str
    layer: str
    original: Original


def check_is_a_lora(files: AdapterFiles) -> None:
    if not any(map(is_of_a_lora, tensor_shapes(files.repository, files.filename))):
        message = "holds no LoRA matrices. Name a LoRA; a whole checkpoint goes in as the model."
        raise PlaygroundError(f"{files.adapter.name} {message}", "adapter")


def is_of_a_lora(key: str) -> bool:
    return (match := _parsed(key)) is not None and not match["alpha"]


def merge(files: AdapterFiles, networks: dict[str, Tensors], skeletons: Mapping[str, Any], model: str) -> str:
    """Changes `networks`. Names and shapes are checked now, and the sums wait until each tensor is read.

    Gives a notice of the tensors that found no place, or "".
    """
    changes, unused = _read(files)
    targets = _targets(networks, skeletons)
    changed: set[tuple[str, str]] = set()
    for layer, change in changes.items():
        found = targets.get(layer.removeprefix("base_model.model.").replace(".", "_"), [])
        places = {(target.network, target.layer) for target in found}
        lacks_a_bias = change.of_the_bias and any(f"{at}.bias" not in networks[name] for name, at in places)
        if not found or not change.parts or lacks_a_bias or places & changed:  # some files have a layer twice
            unused += change.keys
            continue
        changed |= places
        for target in found:
            with _explained(files, model, layer):
                _apply(change, networks[target.network], target, files.adapter.weight)
    # Families share text encoders, so a fit there alone proves nothing.
    if not changed or (any(map(is_of_a_lora, unused)) and not any(name in DENOISERS for name, _ in changed)):
        raise files.mismatch(model, f"its layers are not this model's, such as {min(unused):.120}")
    return unused_notice(f"The adapter {files.title}", unused)


def _parsed(key: str) -> re.Match[str] | None:
    return _KEY.fullmatch(renamed(key, _OLDER_NAMES))


def _read(files: AdapterFiles) -> tuple[dict[str, LayerChange], list[str]]:
    """The change to each layer, and the keys that belong to none."""
    changes: dict[str, LayerChange] = defaultdict(LayerChange)
    others = []
    for key, tensor in sorted(read_tensors(files.repository, files.filename).items()):
        if not (match := _parsed(key)):
            others.append(key)
            continue
        if not tensor.float().isfinite().all():
            raise files.repository.damaged(files.filename, f"{key:.120} holds NaN or infinity")
        change, part = changes[match["layer"]], next(part for part in _SPELLINGS if match[part])
        change.keys.append(key)
        if part == "alpha" and tensor.numel() == 1:
            change.alpha = float(tensor)
        else:
            change.parts[match["lycoris"] or part] = tensor
    _take_alphas_from_the_header(files, changes)
    return changes, others


def _take_alphas_from_the_header(files: AdapterFiles, changes: Mapping[str, LayerChange]) -> None:
    """diffusers' trainers put PEFT's config there, with each key after its network's name."""
    text = metadata_of(files.repository, files.filename).get("lora_adapter_metadata", "{}")
    try:
        config = json.loads(text)
        for layer, change in changes.items():
            network = layer.partition(".")[0]
            usual, patterns, change.divides_by_root = (
                config.get(f"{network}.{key}", config.get(key))
                for key in ("lora_alpha", "alpha_pattern", "use_rslora")
            )
            if change.alpha is None and (alpha := value_for_layer(patterns or {}, layer, usual)) is not None:
                change.alpha = float(alpha)
    except (ValueError, TypeError, AttributeError, re.error) as error:
        raise files.repository.damaged(
            files.filename, f"its header's config is faulty: {error!s:.80}"
        ) from None


def _targets(networks: Mapping[str, Tensors], skeletons: Mapping[str, Any]) -> dict[str, list[_Target]]:
    """By each name that a LoRA may give a layer, with underscores for dots."""
    targets: dict[str, list[_Target]] = {}
    for network, tensors in networks.items():
        own, theirs = {}, defaultdict(list)
        originals = originals_of(skeletons[network]) if network in DENOISERS else {}
        for name in (name for name in tensors if name.endswith(".weight") and tensors[name].shape):
            layer, height = name.removesuffix(".weight"), tensors[name].shape[0]
            own[layer] = [_Target(network, layer, Original(name, height, (slice(0, height),)))]
            if original := originals.get(name):
                theirs[original.name.rpartition(".")[0]].append(_Target(network, layer, original))
        prefixes: tuple[str, ...] = _BEFORE_A_DENOISER
        if network not in DENOISERS:
            own = {re.sub(r"^(text_)?model\.", "", layer): found for layer, found in own.items()}
            others = _BEFORE_T5 if "T5" in type(skeletons[network]).__name__ else ()
            starts = (f"{network}_", *_BEFORE_A_TEXT_ENCODER.get(network, ()), *others)
            prefixes = tuple(start + trunk for start in starts for trunk in _TRUNKS)
        for layer, found in {**theirs, **own}.items():
            targets |= {prefix + layer.replace(".", "_"): found for prefix in prefixes}
    return targets


@contextmanager
def _explained(files: AdapterFiles, model: str, layer: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise files.repository.damaged(files.filename, f"{layer:.120} lacks its matrix {error}") from None
    except (ValueError, RuntimeError, IndexError, TypeError, ZeroDivisionError) as error:
        cause = f"its matrices have other sizes, at {layer:.120} ({error!s:.120})"
        raise files.mismatch(model, cause) from None


def _apply(change: LayerChange, tensors: Tensors, target: _Target, strength: float) -> None:
    steps = {"weight": (change.of_the_weight, _weight_after), "bias": (change.of_the_bias, _bias_after)}
    for end, (is_changed, after) in steps.items():
        if is_changed:
            before = tensors[name := f"{target.layer}.{end}"]
            after(
                torch.empty(before.shape, device="meta"), change.without_values(), target.original, strength
            )
            tensors[name] = Pending(before.shape, partial(after, before, change, target.original, strength))


def _weight_after(before: Tensor | Pending, change: LayerChange, at: Original, strength: float) -> Tensor:
    weight, difference = before[...].float(), change.to_weight()
    _check_shape(difference, (at.height, prod(weight.shape[1:])))
    difference = at.cut(difference).reshape(weight.shape)
    if (magnitudes := change.parts.get("dora_scale")) is None:
        return weight + difference * strength  # rounded twice, as diffusers does
    if len(magnitudes) == at.height:
        magnitudes = at.cut(magnitudes)
    elif len(weight) != at.height:
        raise ValueError("its DoRA lengths span several of this model's layers")
    return weight.lerp(with_magnitudes(weight + difference, magnitudes), strength)


def _bias_after(before: Tensor | Pending, change: LayerChange, at: Original, strength: float) -> Tensor:
    _check_shape(difference := change.to_bias(), (at.height,))
    return before[...].float().add(at.cut(difference), alpha=strength)


def _check_shape(difference: Tensor, wanted: tuple[int, ...]) -> None:
    if difference.shape != wanted:
        own, size = ("x".join(map(str, shape)) for shape in (difference.shape, wanted))
        raise ValueError(f"it has {own}, and the model {size}")
