"""transformers' own DiffusionGemma loop, watched from outside and given randomness of its own."""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, wrap_torch_function
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSamplerConfig

from playground.settings.text import TextSettings

# Below this, the logits that condition the next step would overflow float16.
_LOWEST_TEMPERATURE = 0.002


@dataclass(frozen=True)
class Pass:
    """What one pass made of a block. Confidence is read after temperature, as the sampler reads it."""

    accepted: list[bool]
    drawn: list[int]
    drawn_confidence: list[float]
    best: list[int]
    best_confidence: list[float]
    _: KW_ONLY
    alternatives: list[list[tuple[int, float]]]
    finished: list[int] | None = None  # the block's tokens, after its last pass


class _OwnDraws(TorchFunctionMode):
    """`generate` takes no generator. On this thread alone, this hands one to each of its draws."""

    def __init__(self, generator: torch.Generator, greedy: bool) -> None:
        super().__init__()
        self._generator, self._greedy = generator, greedy

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.multinomial and self._greedy:
            return args[0].argmax(-1, keepdim=True)
        if func is torch.multinomial or func is torch.randint:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


class _Watcher:
    """The streamer of one run. A pass is handed over once it is known whether it ended its block."""

    def __init__(self, model: Any, listed: int, hand_over: Callable[[Pass], None]) -> None:
        self._model, self._listed, self._hand_over = model, listed, hand_over
        self._pass: Pass | None = None

    def forward(self, **inputs: Any) -> Any:
        if self._pass:
            self._hand_over(self._pass)
        return self._model(**inputs)

    def prepare_sampler(self, config: Any, view: Any) -> Any:
        """A streamer hears of the likeliest tokens only. What was accepted is known to the sampler."""
        sampler = type(view)._prepare_sampler(view, config)
        accept = sampler.accept_canvas

        def accept_and_note(current: Tensor, drawn: Tensor, logits: Tensor, step: Tensor) -> Any:
            canvas = accept(current, drawn, logits, step)
            total, (highest, best) = logits[0].logsumexp(-1), logits[0].max(-1)
            of_drawn = logits[0].gather(-1, drawn[0, :, None])[:, 0]
            rows = (
                sampler.accepted_token_mask[0],
                drawn[0],
                (of_drawn - total).exp(),
                best,
                (highest - total).exp(),
            )
            top, tokens = logits[0].topk(self._listed)
            ranked = zip(tokens.tolist(), (top - total[:, None]).exp().tolist(), strict=True)
            alternatives = [list(zip(*row, strict=True)) for row in ranked]
            self._pass = Pass(*(row.tolist() for row in rows), alternatives=alternatives)
            return canvas

        sampler.accept_canvas = accept_and_note
        return sampler

    def put(self, tokens: Tensor) -> None:
        if self._pass:  # the first call brings the prompt
            last, self._pass = self._pass, None
            self._hand_over(replace(last, finished=tokens[0].tolist()))

    def end(self) -> None:
        pass


def authors_settings(model: Any) -> Any:
    """The checkpoint's generation config, with the library's defaults where it is silent."""
    config, _ = model._prepare_generation_config(None)
    return config


def generate(
    model: Any,
    prompt: Sequence[int],
    pictures: Mapping[str, Tensor],
    settings: TextSettings,
    stop_ids: Sequence[int],
    alternatives: int,
    hand_over: Callable[[Pass], None],
) -> None:
    authors, watcher = authors_settings(model), _Watcher(model, alternatives, hand_over)
    # A shallow copy shares the weights, and keeps this run's changes from the others.
    view = copy(model)
    view.config = copy(model.config)
    view.config.canvas_length = settings.block_length
    view._prepare_sampler = lambda config: watcher.prepare_sampler(config, view)
    # To the mode this is one operation, so the thousands inside the model do not each pay for it.
    view.forward = wrap_torch_function(lambda **inputs: (inputs["decoder_input_ids"],))(watcher.forward)

    # Dividing by a temperature near 0 would leave no entropy to choose positions by, so 0 keeps the schedule.
    hottest = max(settings.temperature, _LOWEST_TEMPERATURE) if settings.temperature else authors.t_max
    generator = torch.Generator(model.device).manual_seed(settings.seed)
    try:
        with _OwnDraws(generator, greedy=settings.temperature == 0):
            view.generate(
                torch.tensor([prompt], device=model.device),
                **{name: tensor.to(model.device) for name, tensor in pictures.items()},
                streamer=watcher,
                max_new_tokens=settings.length,
                max_length=None,
                max_denoising_steps=ceil(settings.steps / ceil(settings.length / settings.block_length)),
                t_max=hottest,
                t_min=authors.t_min * (hottest / authors.t_max),
                sampler_config=EntropyBoundSamplerConfig(float(settings.entropy_bound) or sys.float_info.min),
                eos_token_id=list(stop_ids) if settings.early_stop and stop_ids else None,
                cache_implementation="dynamic",  # a static one would be shared between runs
            )
    finally:
        vars(view).clear()  # it refers to itself, which would keep the weights until the next collection
