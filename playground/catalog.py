"""Known models, the defaults for this hardware, and loading one by name."""

import logging
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from playground import engines
from playground.engines.base import Engine
from playground.engines.loading.heap import share_one_heap
from playground.errors import ModelUnavailableError
from playground.settings.description import validate
from playground.settings.loading import LoadOptions
from playground.status import Progress, ignore_progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KnownModel:
    name: str
    family: str
    parameters: float
    use: str
    caveat: str | None = None  # what to expect of it as a fallback


LLADA = KnownModel("GSAI-ML/LLaDA-8B-Instruct", "llada", 8.0e9, "chat")
SMALL_CHAT = KnownModel("dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1", "mdlm", 0.6e9, "chat")
FALLBACK = KnownModel(
    "answerdotai/ModernBERT-base",
    "masked-lm",
    0.15e9,
    "fill in",
    "continues and fills text rather than chats",
)

BASELINE = KnownModel("HuggingFaceTB/SmolLM2-135M-Instruct", "autoregressive", 0.135e9, "not diffusion")

KNOWN_MODELS = (
    SMALL_CHAT,
    FALLBACK,
    LLADA,
    KnownModel("GSAI-ML/LLaDA-1.5", "llada", 8.0e9, "chat"),
    KnownModel("inclusionAI/LLaDA-MoE-7B-A1B-Instruct", "llada-moe", 7.4e9, "chat"),
    KnownModel("Dream-org/Dream-v0-Instruct-7B", "dream", 7.6e9, "chat"),
    KnownModel("Dream-org/Dream-Coder-v0-Instruct-7B", "dream-coder", 7.6e9, "code"),
    KnownModel("apple/DiffuCoder-7B-cpGRPO", "diffucoder", 7.6e9, "code"),
    KnownModel("dllm-hub/Qwen3-0.6B-diffusion-bd3lm-v0.1", "bd3lm", 0.6e9, "chat"),
    KnownModel("JetLM/SDAR-1.7B-Chat", "sdar", 2.0e9, "chat"),
    KnownModel("inclusionAI/LLaDA2.0-mini", "llada2", 16e9, "chat"),
    KnownModel("inclusionAI/LLaDA2.1-mini", "llada2.1", 16e9, "chat"),
    KnownModel("google/diffusiongemma-26B-A4B-it", "diffusion-gemma", 26e9, "chat"),
    KnownModel("dllm-hub/ModernBERT-base-chat-v0.1", "modernbert-chat", 0.15e9, "chat"),
    KnownModel("dllm-hub/ModernBERT-large-chat-v0.1", "modernbert-chat", 0.4e9, "chat"),
    KnownModel("FacebookAI/roberta-base", "masked-lm", 0.12e9, "fill in"),
    BASELINE,
)

FAST_IMAGES = KnownModel("stabilityai/sd-turbo", "stable-diffusion", 1.3e9, "images")
SMALL_IMAGES = KnownModel("segmind/tiny-sd", "stable-diffusion", 0.53e9, "images")
IMAGE_FALLBACK = KnownModel("google/ddpm-cifar10-32", "ddpm", 0.036e9, "images", "takes no prompt")

KNOWN_IMAGE_MODELS = (
    FAST_IMAGES,
    SMALL_IMAGES,
    IMAGE_FALLBACK,
    KnownModel("stable-diffusion-v1-5/stable-diffusion-v1-5", "stable-diffusion", 1.4e9, "images"),
    KnownModel("stabilityai/sdxl-turbo", "sdxl", 3.5e9, "images"),
    KnownModel("stabilityai/stable-diffusion-xl-base-1.0", "sdxl", 3.5e9, "images"),
    KnownModel("stabilityai/stable-diffusion-3.5-medium", "sd3", 8.1e9, "images"),
    KnownModel("black-forest-labs/FLUX.1-schnell", "flux", 17e9, "images"),
)


@dataclass(frozen=True)
class Default:
    name: str
    notice: str | None = None  # why it is not the first choice


def preferred_models(options: LoadOptions) -> list[KnownModel]:
    """The candidates for the default, best first."""
    from playground.engines.loading import hardware
    from playground.engines.loading.quantization.schemes import BYTES_PER_WEIGHT

    device = hardware.pick_device(options.device)
    weight_size = hardware.pick_dtype(options.dtype, device).itemsize
    # An eighth of LLaDA's weights are its embeddings and output layer, which a card holds unquantized.
    llada_bytes = (
        LLADA.parameters * (weight_size + 7 * BYTES_PER_WEIGHT.get(options.quantization, weight_size)) / 8
    )
    holds_llada = device.type == "cuda" and llada_bytes <= hardware.memory_budget(device)
    return [LLADA, SMALL_CHAT, FALLBACK] if holds_llada else [SMALL_CHAT, FALLBACK]


def preferred_image_models(options: LoadOptions) -> list[KnownModel]:
    """Four steps of the larger model are less work than the smaller one's 25 with guidance."""
    from playground.engines.loading import hardware

    device = hardware.pick_device(options.device)
    fast_bytes = FAST_IMAGES.parameters * hardware.pick_dtype(options.dtype, device).itemsize
    return [FAST_IMAGES if fast_bytes <= hardware.memory_budget(device) else SMALL_IMAGES, IMAGE_FALLBACK]


def fetch_default(options: LoadOptions, progress: Progress = ignore_progress) -> Default:
    return _fetch_best(preferred_models(options), options, progress)


def fetch_image_default(options: LoadOptions, progress: Progress = ignore_progress) -> Default:
    return _fetch_best(preferred_image_models(options), options, progress)


def _fetch_best(candidates: list[KnownModel], options: LoadOptions, progress: Progress) -> Default:
    """Download the first of the candidates that can be had."""
    failures = []
    for model in candidates:
        try:
            engines.recognise(model.name, options, progress).download()
        except ModelUnavailableError as error:
            failures.append(str(error))
            continue
        if not failures:
            return Default(model.name)
        notice = f"{candidates[0].name} could not be fetched, so this is {model.name}"
        notice += f", which {model.caveat}." if model.caveat else "."
        log.warning(notice)
        return Default(model.name, notice)
    raise ModelUnavailableError(f"No default model could be fetched. {failures[-1]}", "model")


def load(
    model: str | PathLike[str] | None = None,
    *,
    device: str = "auto",
    dtype: str = "auto",
    quantization: str = "none",
    family: str | None = None,
    **more: Any,
) -> Engine[Any]:
    """Load a model by hub id, folder or GGUF file. Without one, load the default for this hardware.

    `more` takes max_context, gpu_layers, flash_attention and gemma_runner.
    """
    options = validate(
        LoadOptions,
        {"device": device, "dtype": dtype, "quantization": quantization, "family": family, **more},
    )
    share_one_heap()
    return engines.fetch(fetch_default(options).name if model is None else fspath(model), options).load()
