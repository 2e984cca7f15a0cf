"""What frames add to a plain diffusers call: python -m benchmarks.previews

Both sides run the same pipeline object, in turns. On a shared machine whole calls vary by more than the
difference, so the time that a run spends outside its networks is also measured, which varies far less.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import diffusers
import torch
import transformers

import playground
from playground.engines.images.previews import Previewer
from playground.models.catalogue import IMAGE_FALLBACK


class NetworkClock:
    """Adds up the time inside the networks that a plain call runs too."""

    def __init__(self, pipeline: Any) -> None:
        self.seconds = 0.0
        parts = [getattr(pipeline, name, None) for name in ("unet", "text_encoder", "vae")]
        for network in (getattr(part, "decoder", part) for part in parts if part):
            network.register_forward_pre_hook(lambda *_: self._add(-perf_counter()))
            network.register_forward_hook(lambda *_: self._add(perf_counter()))

    def _add(self, seconds: float) -> None:
        self.seconds += seconds

    def time(self, call: Callable[[], object]) -> tuple[float, float]:
        """The whole time, and the part of it outside the networks."""
        self.seconds, began = 0.0, perf_counter()
        call()
        whole = perf_counter() - began
        return whole, whole - self.seconds


def compare(title: str, pipeline: Any, sides: dict[str, Callable[[], object]], rounds: int) -> None:
    """The first side is the plain call."""
    clock, names = NetworkClock(pipeline), list(sides)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    sides[names[-1]]()
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(clock.time(sides[name]))
    plain = times[names[0]]
    print(f"{title}: the plain call takes {median(whole for whole, _ in plain):.2f} s, median of {rounds}")
    for name in names[1:]:
        pairs = list(zip(times[name], plain, strict=True))
        ratios = [ours[0] / theirs[0] - 1 for ours, theirs in pairs]
        added = median((ours[1] - theirs[1]) / theirs[0] for ours, theirs in pairs)
        spread = f"{median(ratios):+.1%} ({min(ratios):+.1%} to {max(ratios):+.1%})"
        print(f"  {name}: whole call {spread}; outside the networks {added:+.1%}", flush=True)


def cifar(rounds: int, steps: int = 20) -> None:
    engine: Any = playground.load(IMAGE_FALLBACK.name)
    sides = {
        "plain": lambda: engine.pipeline(num_inference_steps=steps, generator=torch.manual_seed(0)),
        "frames": lambda: engine.generate(steps=steps, seed=0),
    }
    compare(f"CIFAR, 32x32, {steps} steps", engine.pipeline, sides, rounds)


def save_random_stable_diffusion(folder: Path) -> None:
    """The sizes of Stable Diffusion 1.5, without a safety checker."""
    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
    diffusers.StableDiffusionPipeline(
        vae=vae,
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        unet=diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def stable_diffusion(rounds: int, size: int, steps: int) -> None:
    with TemporaryDirectory() as folder:
        save_random_stable_diffusion(Path(folder))
        engine: Any = playground.load(folder)
        pipeline, shape = engine.pipeline, {"width": size, "height": size}
        tiny = diffusers.AutoencoderTiny().to(pipeline.device, pipeline.dtype)

        def with_frames(previewer: Previewer) -> Callable[[], object]:
            def run() -> object:
                engine.previewer = previewer
                return engine.generate("a", steps=steps, seed=0, **shape)

            return run

        sides = {
            "plain": lambda: pipeline(
                "a", num_inference_steps=steps, generator=torch.manual_seed(0), **shape
            ),
            "projection": with_frames(Previewer(pipeline.vae, None, 8)),
            "tiny autoencoder": with_frames(Previewer(pipeline.vae, tiny, 8)),
        }
        compare(f"Stable Diffusion 1.5's shape, {size}x{size}, {steps} guided steps", pipeline, sides, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3, help="CIFAR gets twice as many.")
    arguments = parser.parse_args()
    cifar(2 * arguments.rounds)
    stable_diffusion(arguments.rounds, arguments.size, arguments.steps)


if __name__ == "__main__":
    main()
