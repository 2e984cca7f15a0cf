"""A diffusers pipeline as an engine."""

import inspect
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.devices.hardware import return_freed_memory
from playground.engines.base import Engine, ForkRequest, ModelInfo, Request
from playground.engines.images import schedulers
from playground.engines.images.course import Course
from playground.engines.images.families import PipelineFamily, denoiser_of
from playground.engines.images.legs import TEXTS, forked, legs_of
from playground.engines.images.noise import Noise
from playground.engines.images.offload import Offload
from playground.engines.images.previews import Previewer
from playground.engines.images.prompts import PromptMeter, check_text
from playground.engines.images.resolver import ImageResolver, ImageTask, task_of
from playground.engines.images.run import ImageRun
from playground.errors import PlaygroundError
from playground.frames import Frame
from playground.settings.images import PICTURES, ImageSettings, with_picture_paths
from playground.traces import a1111
from playground.traces.image_files import png_with_settings
from playground.traces.trace import Trace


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
        settings = self.resolver.resolve(self.info.name, request.settings, request.caps)
        for held in (dict(settings), *settings.until.values()):
            for name in held.keys() & TEXTS:
                check_text(held[name], name)
        legs = legs_of(prompt if self.resolver.takes_prompt else "", settings)
        self.resolver.check_effect(self.info.name, settings, legs)
        tokens, warnings = self._meter.measure(legs)
        if prompt.strip() and not self.resolver.takes_prompt:
            warnings.append(f"{self._title} takes no prompt, so the picture does not follow it.")

        values = _as_plain_data(settings)
        provenance = self._origin | {"fingerprint": self.info.fingerprint}
        provenance |= {"prompt": prompt if self.resolver.takes_prompt else ""}
        provenance |= {name: value for name, value in values.items() if name not in PICTURES}
        checked = getattr(self.pipeline, "safety_checker", None) is not None
        trace = Trace(self.info.name, prompt, values, tokens, ())
        run = ImageRun(
            trace,
            settings,
            Course(legs, settings, self.resolver.guidance),
            lambda: self._pipeline_for(settings),
            self.previewer,
            self._placement,
            checked,
            partial(_as_png, provenance, settings, schedulers.name_of(self.pipeline.scheduler)),
        )
        run.begin(self._starting_noise(settings, legs[0].seed), warnings)
        return run

    def start_fork(self, request: ForkRequest) -> ImageRun:
        """A trace holds no latents, so the steps up to the fork are computed again."""
        if request.pin or request.remask:
            raise PlaygroundError(
                "pin and remask are for texts. Give a prompt, a seed or guidance_scale.", "pin"
            )
        changes = dict(request.settings) | (
            {} if request.new_prompt is None else {"prompt": request.new_prompt}
        )
        if "prompt" in changes and not self.resolver.takes_prompt:
            raise PlaygroundError(f"{self._title} takes no prompt. Give another seed.", "prompt")
        prompt, settings = forked(request.parent, request.step, changes)
        return self.start(Request(prompt, settings, kind="image", caps=request.caps))

    def fork(  # type: ignore[override]
        self, trace: Trace, step: int, prompt: str | None = None, **settings: Any
    ) -> Trace:
        """Go on from a frame with another prompt, negative_prompt, seed or guidance_scale.

        A seed draws again the noise that remains. At step 0 any setting may change.
        """
        changes = with_picture_paths(settings)
        return self.complete(
            ForkRequest(settings=changes, kind="image", parent=trace, step=step, new_prompt=prompt)
        )

    def step(self, runs: Sequence[ImageRun]) -> list[Frame]:
        return [run.advance() for run in runs]

    def release(self, run: ImageRun) -> None:
        run.close()
        super().release(run)

    def close(self) -> None:
        self.pipeline = None
        self.previewer = Previewer(None, None, 1)
        return_freed_memory()

    def _starting_noise(self, settings: ImageSettings, seed: int) -> Any:
        if not self._family.tested or settings.strength is not None:
            return None
        denoiser, noise = denoiser_of(self.pipeline), Noise(settings, seed)
        size = settings.width, settings.height
        dtype, patch = self._family.noise_dtype or denoiser.dtype, self._family.noise_patch
        return self.previewer.starting_noise(noise, size, dtype, denoiser.config.in_channels, patch)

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


def _as_png(
    provenance: dict[str, Any], settings: ImageSettings, own_scheduler: str, image: Image, index: int
) -> str:
    """Each file holds the settings that make that one picture again."""
    saved = provenance | settings.of_picture(index)
    return png_with_settings(image, saved, a1111.write(saved, own_scheduler))


def _as_plain_data(settings: ImageSettings) -> dict[str, Any]:
    pictures = {name: picture for name in PICTURES if (picture := getattr(settings, name)) is not None}
    return dict(settings) | {name: data_uris.from_image(p, compress_level=1) for name, p in pictures.items()}
