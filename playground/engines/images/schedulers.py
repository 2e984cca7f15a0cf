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
    "lcm": "LCMScheduler",
}
# A multistep solver's config would otherwise hand its own algorithm on.
_ALGORITHMS = {"dpm++": "dpmsolver++", "dpm++_sde": "sde-dpmsolver++"}
# These pipelines never scale the model's input, and pass arguments that only some schedulers take.
_FOR_UNCONDITIONAL = {"DDPMPipeline": ("ddim", "ddpm", "dpm++"), "DDIMPipeline": ("ddim",)}


class Observation(NamedTuple):
    sample: torch.Tensor  # after the step, scaled so that pure noise has unit variance
    guess: torch.Tensor
    is_last: bool
    noise: float  # its share of the sample after the step, from 1 for pure noise to 0


def suitable(pipeline: Any) -> tuple[str, ...]:
    own = pipeline.scheduler
    if isinstance(own, diffusers.FlowMatchEulerDiscreteScheduler):
        return ("default", "euler")
    if not hasattr(pipeline, "encode_prompt"):
        return ("default", *_FOR_UNCONDITIONAL.get(type(pipeline).__name__, ()))
    compatible = {scheduler.__name__ for scheduler in own.compatibles} if not _follows_flow(own) else set()
    compatible |= {_CLASSES["lcm"]} if _CLASSES["ddim"] in compatible else set()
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


def watch(
    scheduler: Any,
    observe: Callable[[Observation], None],
    predict: Callable[[torch.Tensor, Any, torch.Tensor], torch.Tensor] = lambda output, *_: output,
) -> None:
    """Report each step. A pipeline's callback would not do: some have none, and none sees the guess.

    `predict` takes the output, the timestep and the sample, and may put another output in its place.
    """
    step, at_end = scheduler.step, 0

    @wraps(step)  # pipelines read the signature to decide what to pass
    def watched(output: torch.Tensor, timestep: Any, sample: torch.Tensor, *more: Any, **options: Any) -> Any:
        nonlocal at_end
        # Some schedulers take the last timestep twice.
        ends = scheduler.timesteps == scheduler.timesteps[-1]
        at_end += float(timestep) == float(scheduler.timesteps[-1])
        as_tuple = not options.pop("return_dict", True)
        output = predict(output, timestep, sample)
        result = step(output, timestep, sample, *more, **options, return_dict=True)
        guess = result.get("pred_original_sample", result.get("denoised"))
        if guess is None:
            guess = _clean_sample(scheduler, output.float(), timestep, sample.float())
        is_last = at_end == int(ends.sum())
        later = scheduler.timesteps[scheduler.timesteps < float(timestep)]
        signal, noise = (1.0, 0.0) if is_last else _mixture(scheduler, later[0] if len(later) else timestep)
        observe(Observation(result[0] / _spread(scheduler), guess, is_last, noise / (signal + noise)))
        return result.to_tuple() if as_tuple else result

    scheduler.step = watched


def output_for(scheduler: Any, clean: torch.Tensor, timestep: Any, sample: torch.Tensor) -> torch.Tensor:
    """What a model that is sure of the clean picture would predict, just before a step."""
    (signal, noise), kind = _mixture(scheduler, timestep), scheduler.config.get("prediction_type")
    clean, sample = clean.float(), sample.float()
    if hasattr(scheduler, "precondition_outputs"):  # Karras's EDM, whose guess is linear in the output
        sigma = torch.tensor(noise / signal)
        at_0, at_1 = (scheduler.precondition_outputs(sample, output, sigma) for output in (0, 1))
        return torch.div(clean - at_0, at_1 - at_0)
    drawn = (sample - signal * clean) / noise
    if _follows_flow(scheduler):
        return drawn - clean
    if kind == "v_prediction":
        return (signal * drawn - noise * clean) / hypot(signal, noise)
    return clean if kind == "sample" else drawn


def _mixture(scheduler: Any, timestep: Any) -> tuple[float, float]:
    """The amounts of picture and of unit noise in the sample that the next step, at `timestep`, takes."""
    if not hasattr(scheduler, "step_index") or not hasattr(scheduler, "sigmas"):
        if not hasattr(scheduler, "alphas_cumprod"):
            return 1 - (share := float(timestep) / float(scheduler.timesteps[0])), share
        alpha = float(scheduler.alphas_cumprod[int(timestep)])
        return alpha**0.5, (1 - alpha) ** 0.5
    index = scheduler.step_index
    if index is None:
        index = scheduler.begin_index or int((scheduler.timesteps - float(timestep)).abs().argmin())
    sigma = float(scheduler.sigmas[min(index, len(scheduler.sigmas) - 1)])
    if _follows_flow(scheduler):
        return 1 - sigma, sigma
    scale = hypot(1, sigma) if float(getattr(scheduler, "init_noise_sigma", 1)) == 1 else 1
    return 1 / scale, sigma / scale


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
