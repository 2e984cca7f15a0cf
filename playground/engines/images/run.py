"""A pipeline at work, as frames."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL.Image import Image

from playground.engines.base import Run
from playground.engines.images import autoencoder, schedulers
from playground.engines.images.course import Course
from playground.engines.images.offload import Offload
from playground.engines.images.overflow import check_finite
from playground.engines.images.previews import Previewer, blur, encode, shrunk
from playground.engines.library_loop import LibraryLoop, dismiss_workers
from playground.errors import PlaygroundError, is_out_of_memory
from playground.frames import Delta, Frame, Pictures
from playground.settings.images import ImageSettings
from playground.traces.trace import Trace

_TILED = "Memory was short, so the picture was worked in tiles. It differs slightly from one made whole."


class ImageRun(Run):
    def __init__(
        self,
        trace: Trace,
        settings: ImageSettings,
        course: Course,
        prepare: Callable[[], Any],
        previewer: Previewer,
        placement: Offload,
        checked: bool,
        as_png: Callable[[Image, int], str],
    ) -> None:
        """`prepare` gives the run's own pipeline; `checked` says that a safety checker judges the result.

        `as_png` takes a picture and its index.
        """
        super().__init__(trace)
        self._settings, self._previewer, self._as_png = settings, previewer, as_png
        self._course = course
        self._size = settings.width, settings.height
        self._placement, self._checked = placement, checked
        self._tiled = False
        self._withheld: list[Pictures] = []  # the sharp previews, until the result has passed
        self._loop: LibraryLoop[Delta] | None = LibraryLoop(lambda hand_over: self._call(prepare, hand_over))

    def begin(self, noise: torch.Tensor | None, warnings: Sequence[str]) -> None:
        """Frame 0. The model has guessed nothing yet, so it shows where the run starts."""
        samples = self._previewer.samples(noise, self._size) if noise is not None else []
        if self._settings.strength is not None:
            samples = [shrunk(self._settings.image)] * self._settings.n
        level = 1.0 if self._settings.strength is None else None
        self.trace.append(Delta(0, pictures=self._show(samples, []), noise=level, warnings=tuple(warnings)))
        dismiss_workers()

    def advance(self) -> Frame:
        assert self._loop
        self.start_clock()
        return self.trace.append(self._loop.advance())

    def close(self) -> None:
        if self._loop:
            self._loop.close()
        self._loop, self._withheld = None, []

    def _call(self, prepare: Callable[[], Any], hand_over: Callable[[Delta], None]) -> Delta:
        taken, last = 0, None

        def observe(pipeline: Any, seen: schedulers.Observation) -> None:
            nonlocal taken, last
            taken, last = taken + 1, seen
            check_finite(seen.sample, "denoiser")
            if seen.is_last:  # its frame waits for the decoder
                self._fit_autoencoder(pipeline)
            else:
                samples = self._previewer.samples(seen.sample, self._size)
                pictures = self._show(samples, self._previewer.guesses(seen.guess, self._size))
                hand_over(self._delta(taken, pictures, noise=round(seen.noise, 4)))

        def prepare_and_fit() -> Any:
            pipeline = prepare()
            if self._settings.image is not None:
                self._fit_autoencoder(pipeline)
            return pipeline

        try:
            output = self._course.follow(prepare_and_fit, observe)
        except ValueError as error:
            if taken:
                raise
            raise PlaygroundError(f"{self.trace.model} refused these settings: {error!s:.300}") from error
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            message = "The device ran out of memory. Ask for a smaller size or fewer pictures, or quantize."
            raise PlaygroundError(message, "n") from None
        if self._course.legs_left:
            raise PlaygroundError(
                f"The run ended at step {taken}, before its last change. Raise steps.", "until"
            )
        flags = output.get("nsfw_content_detected") or output.get("nsfw_detected")
        samples = self._previewer.samples(last.sample, self._size) if last else []
        return self._result(taken, samples, output.images, flags or [False] * len(output.images))

    def _fit_autoencoder(self, pipeline: Any) -> None:
        """Just before each use, since runs share it and the free memory changes."""
        if vae := getattr(pipeline, "vae", None):
            spare = self._placement.spare_for_autoencoder(pipeline)
            self._tiled |= autoencoder.fit(vae, self._size, self._settings.n, spare)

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
        files = tuple(self._as_png(image, index) for index, image in enumerate(images))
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
        return self._delta(
            passes, pictures, noise=0.0, unblurred=unblurred, warnings=warnings, finish_reason="stop"
        )


def _reveal(sharp: Pictures, blurred: Pictures, flags: Sequence[bool]) -> Pictures:
    def choose(passed: tuple[str, ...], failed: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(failed[i] if flags[i] else uri for i, uri in enumerate(passed))

    return Pictures(choose(sharp.samples, blurred.samples), choose(sharp.images, blurred.images), any(flags))
