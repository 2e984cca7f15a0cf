"""Picks the quickest way to step a model that proves right on this machine."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from playground.devices.compiling import failed_path_notice
from playground.devices.hardware import free_on, return_freed_memory
from playground.devices.triton_support import why_no_triton
from playground.engines.base import ModelInfo
from playground.engines.masked.static.check import check_agreement
from playground.engines.masked.static.denoiser import StaticDenoiser
from playground.engines.masked.static.graphs import GraphRecorder
from playground.engines.masked.static.trunk import Compiler
from playground.engines.masked.torch_denoiser import TorchDenoiser
from playground.sampling.denoiser import Denoiser
from playground.settings.loading import LoadOptions

log = logging.getLogger(__name__)

_FEWEST_SLOTS = 256
_MOST_SLOTS = 16_384  # a full batch of runs with 1,024 positions each
_SHARE_FOR_SLOTS = 0.06  # of the card's memory

_COMPILER: Compiler = partial(torch.compile, fullgraph=True)


class StepPath(NamedTuple):
    denoiser: Any
    name: str = "eager"
    notice: str | None = None

    def noted_on(self, info: ModelInfo) -> ModelInfo:
        held = info.bytes_held + self.denoiser.cache_bytes
        return replace(info.noting(self.notice), bytes_held=held, step_path=self.name)


def choose_step_path(
    model: PreTrainedModel,
    options: LoadOptions,
    eager: Denoiser | None = None,
    static_class: Any = StaticDenoiser,
) -> StepPath:
    eager, card = eager or TorchDenoiser(model), model.device
    on_one_card = card.type == "cuda" and all(weight.device == card for weight in model.parameters())
    if not (options.cuda_graphs and on_one_card and eager.can_cache):
        return StepPath(eager)
    no_triton = why_no_triton(card)
    notice = no_triton and f"{no_triton}, so steps are slower than this card allows."
    if no_triton and any(name.endswith(".experts") for name, _ in model.named_modules()):
        return StepPath(eager, notice=notice)  # its experts would wait for the host

    def build(compiler: Compiler | None) -> Any:
        slots = _slots_for(card, static_class.bytes_a_slot(model))
        return static_class(model, slots, GraphRecorder(card), compiler)

    candidates = {"fused graphs": partial(build, _COMPILER)} if options.compile and not no_triton else {}
    return first_that_agrees(model, eager, candidates | {"graphs": partial(build, None)}, notice)


def first_that_agrees(
    model: PreTrainedModel,
    eager: Denoiser,
    candidates: dict[str, Callable[[], StaticDenoiser]],
    notice: str | None = None,
) -> StepPath:
    for name, build in candidates.items():
        try:
            return StepPath(_checked(build(), eager, model), name, notice)
        except Exception as error:  # drivers and compilers fail in many ways, and the next path may do
            log.debug("The step could not run as %s", name, exc_info=error)
            notice = failed_path_notice(name, error)
        finally:
            return_freed_memory()
    return StepPath(eager, notice=notice)


@torch.inference_mode()
def _checked(static: StaticDenoiser, eager: Denoiser, model: PreTrainedModel) -> StaticDenoiser:
    static.record_buckets()  # first, so that the check sees replays and not the run that precedes a recording
    check_agreement(static, eager, model.config.get_text_config().vocab_size, model.dtype)
    return static


def _slots_for(card: torch.device, bytes_a_slot: int) -> int:
    share = torch.cuda.get_device_properties(card).total_memory * _SHARE_FOR_SLOTS
    slots = int(min(share, free_on(card.index) / 3)) // bytes_a_slot
    if slots < _FEWEST_SLOTS:
        raise MemoryError("the card has no room left for their cache")
    return min(slots, _MOST_SLOTS)
