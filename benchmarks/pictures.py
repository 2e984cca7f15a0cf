"""SDXL and FLUX.2 klein 4B with live previews, against plain diffusers: python -m benchmarks.pictures

Denoisers and autoencoders have their real sizes and random weights. The text encoders are thin on both sides.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import diffusers
import torch
import transformers

import playground
from benchmarks.workload import TOKENIZER
from playground import process
from playground.devices.hardware import return_freed_memory
from playground.engines.images.previews import Previewer

ROUNDS = 2


def autoencoder(model_class: Any, channels: int, narrow: bool) -> Any:
    return model_class(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(32,) * 4 if narrow else (128, 256, 512, 512),
        layers_per_block=2,
        latent_channels=channels,
    )


def sdxl(narrow: bool) -> Any:
    def text(width: int) -> Any:
        sizes = {
            "hidden_size": width,
            "projection_dim": width,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
        }
        return transformers.CLIPTextConfig(vocab_size=3, bos_token_id=0, eos_token_id=1, **sizes)

    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    unet = diffusers.UNet2DConditionModel(
        sample_size=128,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(32, 32, 32) if narrow else (320, 640, 1280),
        transformer_layers_per_block=1 if narrow else (1, 2, 10),
        attention_head_dim=2 if narrow else (5, 10, 20),
        cross_attention_dim=2048,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=256,
        projection_class_embeddings_input_dim=2816,
    )
    return diffusers.StableDiffusionXLPipeline(
        vae=autoencoder(diffusers.AutoencoderKL, 4, narrow),
        text_encoder=transformers.CLIPTextModel(text(768)),
        text_encoder_2=transformers.CLIPTextModelWithProjection(text(1280)),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
        unet=unet,
        scheduler=diffusers.EulerDiscreteScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear"
        ),
    )


def klein(narrow: bool) -> Any:
    width = 32 if narrow else 2560
    thin = {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    text = transformers.Qwen3Config(vocab_size=320, hidden_size=width, num_hidden_layers=28, **thin)
    transformer = diffusers.Flux2Transformer2DModel(
        num_layers=1 if narrow else 5,
        num_single_layers=1 if narrow else 20,
        num_attention_heads=1 if narrow else 24,
        joint_attention_dim=3 * width,
        guidance_embeds=False,
    )
    return diffusers.Flux2KleinPipeline(
        transformer=transformer,
        vae=autoencoder(diffusers.AutoencoderKLFlux2, 32, narrow),
        text_encoder=transformers.Qwen3ForCausalLM(text),
        tokenizer=transformers.Qwen2Tokenizer.from_pretrained(TOKENIZER),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        is_distilled=True,
    )


def seconds(draw: Callable[[], object]) -> float:
    began = perf_counter()
    draw()
    return perf_counter() - began


def measure(build: Callable[[bool], Any], steps: int, narrow: bool) -> str:
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    with TemporaryDirectory() as folder:
        with torch.device(device):
            build(narrow).to(dtype=dtype).save_pretrained(folder)
        return_freed_memory()
        began = perf_counter()
        engine: Any = playground.load(folder, device=device)
        load = perf_counter() - began
        plain = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=dtype).to(device)
    plain.set_progress_bar_config(disable=True)
    if build is sdxl:  # users have the trained one, which is not at hand offline
        tiny = diffusers.AutoencoderTiny().to(device, dtype)
        engine.previewer = Previewer(engine.pipeline.vae, tiny, 8)
    size = dict.fromkeys(("width", "height"), 64 if narrow else 1024)
    sides = (
        partial(plain, prompt="a", num_inference_steps=steps, **size),
        partial(engine.generate, "a", steps=steps, seed=0, **size),
    )
    first, *later = [[seconds(side) for side in sides] for _ in range(ROUNDS + 1)]
    theirs, ours = map(median, zip(*later, strict=True))
    figures = f"{load:.0f} | {first[1]:.2f} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}"
    return f"{engine.info.step_path} | {figures} | {engine.info.notice or ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrow", action="store_true", help="small models, only to see that this runs")
    narrow = parser.parse_args().narrow
    process.prepare_for_models()
    if not narrow and (not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < 22e9):
        print("Left out: it needs a card with 24 GB.")
        return
    print("| Model | Step path | Load, s | First picture, s | Later, s | diffusers, s | Speed | Notice |")
    print("|---" * 8 + "|")
    for name, build, steps in (("SDXL", sdxl, 20), ("FLUX.2 klein 4B", klein, 4)):
        print(f"| {name}, {steps} steps | {measure(build, steps, narrow)} |", flush=True)
        return_freed_memory()


if __name__ == "__main__":
    main()
