"""A diffusers pipeline as an engine."""

import inspect
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.engines.base import Engine, ModelInfo, Request
from playground.engines.images import schedulers
from playground.engines.images.families import PipelineFamily, denoiser_of
from playground.engines.images.offload import Offload
from playground.engines.images.previews import Previewer
from playground.engines.images.prompts import PromptMeter, check_text, foreign_syntax
from playground.engines.images.resolver import ImageResolver, ImageTask, task_of
from playground.engines.images.run import ImageRun
from playground.engines.loading.hardware import return_freed_memory
from playground.errors import PlaygroundError
from playground.frames import Frame, Trace
from playground.settings.images import PICTURES, ImageSettings
from playground.traces import a1111
from playground.traces.image_files import png_with_settings


class ImageEngine(Engine[ImageRun]):
    resolver: ImageResolver

    def __init__(
        self,
        info: ModelInfo,
        origin: dict[str, Any],
        family: PipelineFamily,
        resolver: ImageResolver,
        pipeline: Any,
        classes: dict[ImageTask, Any],
        previewer: Previewer,
        placement: Offload,
    ) -> None:
        """`origin` is what a saved picture says of the model: its name, quantization and adapters."""
        self.info, self._origin, title = info, origin, origin["model"]
        self.resolver = resolver
        self.pipeline = pipeline
        self._title, self._family, self._classes = title, family, classes
        self.previewer, self._placement = previewer, placement
        self._meter = PromptMeter(pipeline)

    def start(self, request: Request) -> ImageRun:
        if request.kind != "image":
            raise PlaygroundError(f"{self.info.name} is an image model. Name a text model.", "model")
        prompt = check_text(request.prompt, "prompt")
        check_text(request.settings.get("negative_prompt", ""), "negative_prompt")
        settings = self.resolver.resolve(self.info.name, request.settings, request.caps)
        self.resolver.check_effect(settings)
        tokens, warnings = self._meter.measure(prompt, "prompt")
        warnings += self._meter.measure(settings.negative_prompt, "negative prompt")[1]
        warnings += foreign_syntax(f"{prompt}\n{settings.negative_prompt}")
        if prompt.strip() and not self.resolver.takes_prompt:
            warnings.append(f"{self._title} takes no prompt, so the picture does not follow it.")

        values = _as_plain_data(settings)
        provenance = self._origin | {"prompt": prompt if self.resolver.takes_prompt else ""}
        provenance |= {name: value for name, value in values.items() if name not in PICTURES}
        checked = getattr(self.pipeline, "safety_checker", None) is not None
        trace = Trace(self.info.name, prompt, values, tokens, ())
        run = ImageRun(
            trace,
            settings,
            self.resolver.guidance,
            lambda: self._pipeline_for(settings),
            self.previewer,
            self._placement,
            checked,
            partial(_as_png, provenance, schedulers.name_of(self.pipeline.scheduler)),
        )
        run.begin(self._starting_noise(settings), warnings)
        return run

    def step(self, runs: Sequence[ImageRun]) -> list[Frame]:
        return [run.advance() for run in runs]

    def release(self, run: ImageRun) -> None:
        run.close()
        super().release(run)

    def close(self) -> None:
        self.pipeline = None
        self.previewer = Previewer(None, None, 1)
        return_freed_memory()

    def _starting_noise(self, settings: ImageSettings) -> Any:
        if not self._family.tested or settings.strength is not None:
            return None
        denoiser, seeds = denoiser_of(self.pipeline), range(settings.seed, settings.seed + settings.n)
        size = settings.width, settings.height
        dtype, patch = self._family.noise_dtype or denoiser.dtype, self._family.noise_patch
        return self.previewer.starting_noise(seeds, size, dtype, denoiser.config.in_channels, patch)

    def _pipeline_for(self, settings: ImageSettings) -> Any:
        """A pipeline object keeps the state of its call, so each run has its own, on shared weights."""
        shared, wanted = self.pipeline, self._classes[task_of(dict(settings))]
        if wanted is type(shared):
            pipeline = copy(shared)
        else:  # not `from_pipe`, which casts the shared weights
            offered = {**shared.config, **shared.components}
            pipeline = wanted(
                **{name: offered[name] for name in inspect.signature(wanted).parameters if name in offered}
            )
            pipeline.set_progress_bar_config(disable=True)
        pipeline.scheduler = schedulers.fresh(shared.scheduler, settings.scheduler)
        self._placement.enter_run(pipeline)
        return pipeline


def _as_png(provenance: dict[str, Any], own_scheduler: str, image: Image, seed: int) -> str:
    """Each file holds the settings that make that one picture again."""
    saved = provenance | {"seed": seed, "n": 1}
    return png_with_settings(image, saved, a1111.write(saved, own_scheduler))


def _as_plain_data(settings: ImageSettings) -> dict[str, Any]:
    pictures = {name: picture for name in PICTURES if (picture := getattr(settings, name)) is not None}
    return dict(settings) | {name: data_uris.from_image(p, compress_level=1) for name, p in pictures.items()}
