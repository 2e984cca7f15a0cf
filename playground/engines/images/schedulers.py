"""The choice of noise scheduler, and watching one at work."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from math import hypot
from typing import Any, NamedTuple, get_args

import diffusers
import torch

from playground.settings.images import KARRAS, NoiseScheduler

_CLASSES = {
    "ddim": "DDIMScheduler",
    "ddpm": "DDPMScheduler",
    "euler": "EulerDiscreteScheduler",
    "euler_a": "EulerAncestralDiscreteScheduler",
    "dpm++": "DPMSolverMultistepScheduler",
    "dpm++_sde": "DPMSolverMultistepScheduler",
    "unipc": "UniPCMultistepScheduler",
}
# A multistep solver's config would otherwise hand its own algorithm on.
_ALGORITHMS = {"dpm++": "dpmsolver++", "dpm++_sde": "sde-dpmsolver++"}
# These pipelines never scale the model's input, and pass arguments that only some schedulers take.
_FOR_UNCONDITIONAL = {"DDPMPipeline": ("ddim", "ddpm", "dpm++"), "DDIMPipeline": ("ddim",)}


class Observation(NamedTuple):
    sample: torch.Tensor  # after the step, scaled so that pure noise has unit variance
    guess: torch.Tensor
    is_last: bool


def suitable(pipeline: Any) -> tuple[str, ...]:
    own = pipeline.scheduler
    if isinstance(own, diffusers.FlowMatchEulerDiscreteScheduler):
        return ("default", "euler")
    if not hasattr(pipeline, "encode_prompt"):
        return ("default", *_FOR_UNCONDITIONAL.get(type(pipeline).__name__, ()))
    compatible = {scheduler.__name__ for scheduler in own.compatibles} if not _follows_flow(own) else set()
    _, *others = get_args(NoiseScheduler)
    return ("default", *(name for name in others if _CLASSES[name.removesuffix(KARRAS)] in compatible))


def name_of(own: Any) -> str:
    """The choice that is the same as a model's own scheduler, or else a name for its class."""
    class_name, config = type(own).__name__.removeprefix("FlowMatch"), own.config
    same = (
        name
        for name in _CLASSES
        if (_CLASSES[name], _ALGORITHMS.get(name)) == (class_name, config.get("algorithm_type"))
    )
    return next(same, class_name.removesuffix("Scheduler")) + KARRAS * bool(config.get("use_karras_sigmas"))


def most_steps(own: Any) -> int:
    config = own.config
    trained = config.get("num_train_timesteps", 1000) - config.get("steps_offset", 0)
    return int(config.get("original_inference_steps") or (1000 if _follows_flow(own) else trained))


def fresh(own: Any, name: str) -> Any:
    """Schedulers keep a run's state, so each run has its own."""
    if name == "default" or _follows_flow(own):
        return deepcopy(own)
    plain = name.removesuffix(KARRAS)
    changes: dict[str, Any] = {"algorithm_type": _ALGORITHMS[plain]} if plain in _ALGORITHMS else {}
    changes |= {"use_karras_sigmas": True} if name != plain else {}
    return getattr(diffusers, _CLASSES[plain]).from_config(own.config, **changes)


def watch(scheduler: Any, observe: Callable[[Observation], None]) -> None:
    """Report each step. A pipeline's callback would not do: some have none, and none sees the guess."""
    step, at_end = scheduler.step, 0

    @wraps(step)  # pipelines read the signature to decide what to pass
    def watched(output: torch.Tensor, timestep: Any, sample: torch.Tensor, *more: Any, **options: Any) -> Any:
        nonlocal at_end
        # Some schedulers take the last timestep twice.
        ends = scheduler.timesteps == scheduler.timesteps[-1]
        at_end += float(timestep) == float(scheduler.timesteps[-1])
        as_tuple = not options.pop("return_dict", True)
        result = step(output, timestep, sample, *more, **options, return_dict=True)
        guess = result.get("pred_original_sample", result.get("denoised"))
        if guess is None:
            guess = _clean_sample(scheduler, output.float(), timestep, sample.float())
        observe(Observation(result[0] / _spread(scheduler), guess, at_end == int(ends.sum())))
        return result.to_tuple() if as_tuple else result

    scheduler.step = watched


def _follows_flow(scheduler: Any) -> bool:
    return "FlowMatch" in type(scheduler).__name__ or bool(scheduler.config.get("use_flow_sigmas"))


def _clean_sample(scheduler: Any, output: torch.Tensor, timestep: Any, sample: torch.Tensor) -> torch.Tensor:
    """For the schedulers that do not return it, just after their step."""
    config = scheduler.config
    clean: torch.Tensor = sample
    if hasattr(scheduler, "model_outputs") and (
        config.get("predict_x0") or config.get("algorithm_type", "").endswith("++")
    ):
        clean = scheduler.model_outputs[-1]
    elif _follows_flow(scheduler):
        clean = sample - scheduler.sigmas[scheduler.step_index - 1] * output
    elif config.get("prediction_type") == "sample":
        clean = output
    elif hasattr(scheduler, "alphas_cumprod"):
        alpha = float(scheduler.alphas_cumprod[int(timestep)])
        signal, noise = alpha**0.5, (1 - alpha) ** 0.5
        velocity = config.get("prediction_type") == "v_prediction"
        output = output[:, : sample.shape[1]]  # further channels predict the variance
        clean = signal * sample - noise * output if velocity else (sample - noise * output) / signal
    return clean


def _spread(scheduler: Any) -> float:
    """Euler and its kin add noise without shrinking the picture, so their samples start far out of range."""
    index = getattr(scheduler, "step_index", None)
    if index is None or float(getattr(scheduler, "init_noise_sigma", 1)) == 1:
        return 1.0
    return hypot(1, float(scheduler.sigmas[min(index, len(scheduler.sigmas) - 1)]))
