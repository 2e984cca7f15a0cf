"""The models that the picker and the `models` command list."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KnownModel:
    name: str
    family: str
    parameters: float
    use: str
    caveat: str | None = None  # what to expect of it as a fallback


LLADA = KnownModel("GSAI-ML/LLaDA-8B-Instruct", "llada", 8.0e9, "chat")
SMALL_CHAT = KnownModel("dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1", "mdlm", 0.6e9, "chat")
LARGER_FALLBACK = KnownModel("answerdotai/ModernBERT-large", "masked-lm", 0.4e9, "fill in")
FALLBACK = KnownModel(
    "answerdotai/ModernBERT-base",
    "masked-lm",
    0.15e9,
    "fill in",
    f"continues and fills text rather than chats. {LARGER_FALLBACK.name} writes better",
)
SUDOKU = KnownModel(  # its files are in assets/
    "sudoku", "sudoku", 0.54e6, "small teaching model", "is a small teaching model and only solves Sudoku"
)

BASELINE = KnownModel("HuggingFaceTB/SmolLM2-135M-Instruct", "autoregressive", 0.135e9, "not diffusion")

KNOWN_MODELS = (
    SMALL_CHAT,
    FALLBACK,
    LARGER_FALLBACK,
    SUDOKU,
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
    KnownModel("nvidia/Nemotron-Labs-Diffusion-3B", "nemotron-diffusion", 3.8e9, "chat"),
    KnownModel("nvidia/Nemotron-Labs-Diffusion-8B", "nemotron-diffusion", 8.5e9, "chat"),
    KnownModel("nvidia/Nemotron-Labs-Diffusion-14B", "nemotron-diffusion", 13.5e9, "chat"),
    KnownModel("Efficient-Large-Model/Fast_dLLM_v2_1.5B", "fast-dllm-v2", 1.5e9, "chat"),
    KnownModel("Efficient-Large-Model/Fast_dLLM_v2_7B", "fast-dllm-v2", 7.6e9, "chat"),
    KnownModel("google/diffusiongemma-26B-A4B-it", "diffusion-gemma", 26e9, "chat"),
    KnownModel("dllm-hub/ModernBERT-base-chat-v0.1", "modernbert-chat", 0.15e9, "chat"),
    KnownModel("dllm-hub/ModernBERT-large-chat-v0.1", "modernbert-chat", 0.4e9, "chat"),
    KnownModel("FacebookAI/roberta-base", "masked-lm", 0.12e9, "fill in"),
    BASELINE,
)

FAST_IMAGES = KnownModel("stabilityai/sd-turbo", "stable-diffusion", 1.3e9, "images")
SMALL_IMAGES = KnownModel("segmind/tiny-sd", "stable-diffusion", 0.53e9, "images")
LARGE_IMAGES = KnownModel("black-forest-labs/FLUX.2-klein-4B", "flux2-klein", 8.0e9, "images, editing")
IMAGE_FALLBACK = KnownModel("google/ddpm-cifar10-32", "ddpm", 0.036e9, "images", "takes no prompt")

KNOWN_IMAGE_MODELS = (
    FAST_IMAGES,
    SMALL_IMAGES,
    IMAGE_FALLBACK,
    LARGE_IMAGES,
    KnownModel("Tongyi-MAI/Z-Image-Turbo", "z-image", 10.3e9, "images"),
    KnownModel("Qwen/Qwen-Image", "qwen-image", 28.9e9, "images"),
    KnownModel("stable-diffusion-v1-5/stable-diffusion-v1-5", "stable-diffusion", 1.4e9, "images"),
    KnownModel("stabilityai/sdxl-turbo", "sdxl", 3.5e9, "images"),
    KnownModel("stabilityai/stable-diffusion-xl-base-1.0", "sdxl", 3.5e9, "images"),
    KnownModel("stabilityai/stable-diffusion-3.5-medium", "sd3", 7.9e9, "images"),
    KnownModel("black-forest-labs/FLUX.1-schnell", "flux", 17e9, "images"),
)
