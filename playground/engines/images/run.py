"""One call of a pipeline, as frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from PIL.Image import Image

from playground.engines.base import Run
from playground.engines.images import autoencoder, schedulers
from playground.engines.images.families import parameters
from playground.engines.images.guidance import Guidance
from playground.engines.images.offload import Offload
from playground.engines.images.overflow import check_finite
from playground.engines.images.previews import Previewer, blur, encode, shrunk
from playground.engines.library_loop import LibraryLoop, dismiss_workers
from playground.errors import PlaygroundError
from playground.frames import Delta, Frame, Pictures, Trace
from playground.settings.images import ImageSettings

_TILED = "Memory was short, so the picture was worked in tiles. It differs slightly from one made whole."


class ImageRun(Run):
    def __init__(
        self,
        trace: Trace,
        settings: ImageSettings,
        guidance: Guidance,
        prepare: Callable[[], Any],
        previewer: Previewer,
        placement: Offload,
        checked: bool,
        as_png: Callable[[Image, int], str],
    ) -> None:
        """`prepare` gives the run's own pipeline; `checked` says that a safety checker judges the result.

        `as_png` takes a picture and its seed.
        """
        super().__init__(trace)
        self._settings, self._previewer, self._as_png = settings, previewer, as_png
        self._guidance = guidance
        self._size = settings.width, settings.height
        self._placement, self._checked = placement, checked
        self._tiled = False
        self._withheld: list[Pictures] = []  # the sharp previews, until the result has passed
        self._loop: LibraryLoop[Delta] | None = LibraryLoop(
            lambda hand_over: self._call(prepare(), hand_over)
        )

    def begin(self, noise: torch.Tensor | None, warnings: Sequence[str]) -> None:
        """Frame 0. The model has guessed nothing yet, so it shows where the run starts."""
        samples = self._previewer.samples(noise, self._size) if noise is not None else []
        if self._settings.strength is not None:
            samples = [shrunk(self._settings.image)] * self._settings.n
        self.trace.append(Delta(0, pictures=self._show(samples, []), warnings=tuple(warnings)))
        dismiss_workers()

    def advance(self) -> Frame:
        assert self._loop
        self.start_clock()
        return self.trace.append(self._loop.advance())

    def close(self) -> None:
        if self._loop:
            self._loop.close()
        self._loop, self._withheld = None, []

    def _call(self, pipeline: Any, hand_over: Callable[[Delta], None]) -> Delta:
        taken, last = 0, None

        def observe(seen: schedulers.Observation) -> None:
            nonlocal taken, last
            taken, last = taken + 1, seen
            check_finite(seen.sample, "denoiser")
            if seen.is_last:  # its frame waits for the decoder
                self._fit_autoencoder(pipeline)
            else:
                samples = self._previewer.samples(seen.sample, self._size)
                pictures = self._show(samples, self._previewer.guesses(seen.guess, self._size))
                hand_over(self._delta(taken, pictures))

        schedulers.watch(pipeline.scheduler, observe)
        if self._settings.image is not None:
            self._fit_autoencoder(pipeline)
        try:
            with _tidying_up(pipeline):
                output = pipeline(**self._arguments(type(pipeline)))
        except ValueError as error:
            if taken:
                raise
            raise PlaygroundError(f"{self.trace.model} refused these settings: {error!s:.300}") from error
        except torch.OutOfMemoryError:
            message = "The device ran out of memory. Ask for a smaller size or fewer pictures, or quantize."
            raise PlaygroundError(message, "n") from None
        flags = output.get("nsfw_content_detected") or output.get("nsfw_detected")
        samples = self._previewer.samples(last.sample, self._size) if last else []
        return self._result(taken, samples, output.images, flags or [False] * len(output.images))

    def _fit_autoencoder(self, pipeline: Any) -> None:
        """Just before each use, since runs share it and the free memory changes."""
        if vae := getattr(pipeline, "vae", None):
            spare = self._placement.spare_for_autoencoder(pipeline)
            self._tiled |= autoencoder.fit(vae, self._size, self._settings.n, spare)

    def _arguments(self, pipeline_class: Any) -> dict[str, Any]:
        settings, accepted = self._settings, parameters(pipeline_class)
        offered = {
            "prompt": self.trace.prompt,
            **self._guidance.arguments(settings.guidance_scale, settings.negative_prompt),
            "num_inference_steps": settings.steps,
            "width": settings.width,
            "height": settings.height,
            "num_images_per_prompt" if "prompt" in accepted else "batch_size": settings.n,
            "generator": [torch.Generator("cpu").manual_seed(settings.seed + i) for i in range(settings.n)],
            "image": settings.image,
            "mask_image": settings.mask,
            "strength": settings.strength,
        }
        return {name: value for name, value in offered.items() if name in accepted and value is not None}

    def _delta(self, passes: int, pictures: Pictures, **more: Any) -> Delta:
        step = len(self.trace.frames)
        return Delta(step, elapsed=self.elapsed(), forward_passes=passes, pictures=pictures, **more)

    def _show(self, samples: list[Image], guesses: list[Image]) -> Pictures:
        sharp = Pictures(tuple(map(encode, samples)), tuple(map(encode, guesses)))
        if not self._checked:
            return sharp
        self._withheld.append(sharp)
        return Pictures(tuple(map(encode, map(blur, samples))), tuple(map(encode, map(blur, guesses))), True)

    def _result(self, passes: int, samples: list[Image], images: list[Image], flags: Sequence[bool]) -> Delta:
        files = tuple(self._as_png(image, seed) for seed, image in enumerate(images, self._settings.seed))
        shown = tuple(
            encode(blur(image) if flag else image) for image, flag in zip(samples, flags, strict=False)
        )
        blurred = [frame.delta.pictures or Pictures() for frame in self.trace.frames]
        unblurred = tuple(_reveal(*pair, flags) for pair in zip(self._withheld, blurred, strict=False))
        warnings = tuple(
            f"The model's safety checker blacked out picture {i + 1}. Try another prompt or seed."
            for i, flag in enumerate(flags)
            if flag
        )
        warnings += (_TILED,) if self._tiled else ()
        pictures = Pictures(shown, files, any(flags))
        return self._delta(passes, pictures, unblurred=unblurred, warnings=warnings, finish_reason="stop")


@contextmanager
def _tidying_up(pipeline: Any) -> Iterator[None]:
    """A pipeline does this itself only when its call comes to the end."""
    vae = getattr(pipeline, "vae", None)
    dtype = vae.dtype if vae else None
    try:
        yield
    except BaseException:
        if vae and vae.dtype != dtype:  # SDXL widens it for decoding
            vae.to(dtype=dtype)
        pipeline.maybe_free_model_hooks()  # an offloaded model leaves the card
        raise


def _reveal(sharp: Pictures, blurred: Pictures, flags: Sequence[bool]) -> Pictures:
    def choose(passed: tuple[str, ...], failed: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(failed[i] if flags[i] else uri for i, uri in enumerate(passed))

    return Pictures(choose(sharp.samples, blurred.samples), choose(sharp.images, blurred.images), any(flags))
