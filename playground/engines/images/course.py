"""Takes a pipeline through a run's legs, with one call for each.

A call cannot start in the middle, and a scheduler keeps a history. So each later call hurries through the
steps that are taken already: its denoiser rests, and its scheduler is given what the earlier calls predicted.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import torch

from playground.engines.images import schedulers
from playground.engines.images.encoding import PromptEncoding, Wording
from playground.engines.images.families import denoiser_of, parameters
from playground.engines.images.guidance import Guidance
from playground.engines.images.legs import Leg
from playground.engines.images.noise import Noise
from playground.errors import PlaygroundError
from playground.settings.images import ImageSettings


class _LegEnded(BaseException):
    """Unwinds a pipeline's call. It is no Exception, so that the library cannot swallow it."""


class Course:
    def __init__(self, legs: Sequence[Leg], settings: ImageSettings, guidance: Guidance) -> None:
        self._legs, self._settings, self._guidance = legs, settings, guidance
        self._predictions: list[torch.Tensor] = []  # of each step so far, while another leg is to come
        self._guess = torch.empty(0)
        self.legs_left = len(legs)

    def follow(
        self, prepare: Callable[[], Any], observe: Callable[[Any, schedulers.Observation], None]
    ) -> Any:
        """The pipeline's output. `prepare` gives a pipeline for one call, and each step is observed once."""
        for number, leg in enumerate(self._legs):
            self.legs_left -= 1
            end = self._legs[number + 1].start if self.legs_left else None
            redraws = number > 0 and leg.seed != self._legs[number - 1].seed
            pipeline = prepare()
            vae = getattr(pipeline, "vae", None)
            dtype = vae.dtype if vae else None
            try:
                return self._call(pipeline, leg, end, redraws, observe)
            except BaseException as error:  # a pipeline tidies up only when its call comes to the end
                if vae and vae.dtype != dtype:  # SDXL widens it for decoding
                    vae.to(dtype=dtype)
                pipeline.maybe_free_model_hooks()  # an offloaded model leaves the card
                if not isinstance(error, _LegEnded):
                    raise
        raise AssertionError("The last leg has no end.")

    def _call(
        self,
        pipeline: Any,
        leg: Leg,
        end: int | None,
        redraws: bool,
        observe: Callable[[Any, schedulers.Observation], None],
    ) -> Any:
        scheduler, taken = pipeline.scheduler, 0
        noise, arguments = Noise(self._settings, leg.seed), self._arguments(pipeline, leg)
        encoding = PromptEncoding(pipeline, self._wordings(arguments, leg))
        arguments |= encoding.arguments | {"generator": noise.generators}
        arguments |= {"num_images_per_prompt": 1} if encoding.rows > 1 else {}
        stand_ins = encoding.parts | (_resting_denoiser(pipeline) if leg.start else {})
        own = {name: getattr(pipeline, name) for name in stand_ins}

        def predict(output: torch.Tensor, timestep: Any, sample: torch.Tensor) -> torch.Tensor:
            if not encoding.took_effect:
                raise PlaygroundError(
                    "This model cannot weigh or blend words. Give a plain prompt.", "prompt"
                )
            if taken >= leg.start:
                self._predictions += [output.to("cpu", copy=True)] if end else []
                return output
            if redraws:  # the new seed's noise is taken straight to what the model had guessed
                aimed = schedulers.output_for(scheduler, self._guess, timestep, sample)
                self._predictions[taken][:, : aimed.shape[1]] = aimed  # more channels predict the variance
            return self._predictions[taken].to(output.device, copy=True)

        def after_step(seen: schedulers.Observation) -> None:
            nonlocal taken
            taken += 1
            if taken >= leg.start:
                vars(pipeline).update(own)
            if taken > leg.start:
                self._guess = seen.guess
                observe(pipeline, seen)
            if taken == end and not seen.is_last:
                raise _LegEnded

        schedulers.watch(scheduler, after_step, predict)
        vars(pipeline).update(stand_ins)
        try:
            with noise.varied():
                return pipeline(**arguments)
        finally:
            vars(pipeline).update(own)

    def _arguments(self, pipeline: Any, leg: Leg) -> dict[str, Any]:
        settings, accepted = self._settings, parameters(type(pipeline))
        offered = {
            "prompt": leg.prompt,
            **self._guidance.arguments(leg.guidance_scale, leg.negative_prompt),
            "num_inference_steps": settings.steps,
            "width": settings.width,
            "height": settings.height,
            "num_images_per_prompt" if "prompt" in accepted else "batch_size": settings.n,
            "image": settings.image,
            "mask_image": settings.mask,
            "strength": settings.strength,
        }
        if settings.variation and settings.strength is not None:
            # Inpainting would encode a lone picture with the first generator, and put that out of step.
            offered |= {
                name: [offered[name]] * settings.n for name in ("image", "mask_image") if offered[name]
            }
        return {name: value for name, value in offered.items() if name in accepted and value is not None}

    def _wordings(self, arguments: Mapping[str, Any], leg: Leg) -> dict[str, Wording]:
        settings = self._settings
        wordings = {
            name: Wording(arguments[name]) for name in ("prompt", "negative_prompt") if name in arguments
        }
        if settings.variation_prompt:
            shares = [settings.of_picture(i)["variation"] for i in range(settings.n if settings.morph else 1)]
            wordings["prompt"] = Wording(leg.prompt, leg.variation_prompt, tuple(shares))
        return wordings


def _resting_denoiser(pipeline: Any) -> dict[str, Any]:
    """It computes once, for an output in the right form, and then gives that again."""
    denoiser = denoiser_of(pipeline)
    outputs: list[Any] = []

    def forward(*arguments: Any, **named: Any) -> Any:
        if not outputs:
            outputs.append(denoiser(*arguments, **named))
        return outputs[0]

    resting = copy(denoiser)
    resting.forward = forward
    return {"unet" if hasattr(pipeline, "unet") else "transformer": resting}
