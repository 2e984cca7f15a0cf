"""Compiles the block that a denoiser repeats, which takes seconds where the whole network takes minutes.

It happens as the model loads. Were it done later, the same seed would give other pixels before and after.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from playground.devices.compiling import failed_path_notice, own_copy
from playground.engines.images.engine import ImageEngine
from playground.engines.images.families import denoiser_of

log = logging.getLogger(__name__)

FUSED = "fused blocks"
# As shares of the prediction's size. Fused steps skip roundings, and so differ most in the coarsest type.
_TOLERANCE = {torch.float32: 0.01, torch.float16: 0.05, torch.bfloat16: 0.2}
_COMPILER = partial(torch.compile, dynamic=True)  # one compilation then serves other sizes of picture


def fuse(engine: ImageEngine, compiler: Callable[[Any], Any] = _COMPILER) -> None:
    """If it cannot be done or proves wrong, the engine stays as it was, and its notice says why."""
    denoiser = denoiser_of(engine.pipeline)
    blocks = [part for part in denoiser.modules() if type(part).__name__ in denoiser._repeated_blocks]
    compiled = compiler(own_copy(_run_block))
    try:
        plain = _first_prediction(engine, denoiser)
        for block in blocks:
            block.forward = partial(compiled, type(block).forward, block)
        error = float((_first_prediction(engine, denoiser) - plain).norm() / plain.norm())
        if not error <= _TOLERANCE[denoiser.dtype]:
            raise ArithmeticError(f"its prediction differs from the plain one by {error:.1%}")
    except Exception as failure:  # drivers and compilers fail in many ways
        log.debug("The blocks could not be fused", exc_info=failure)
        for block in blocks:
            vars(block).pop("forward", None)
        log.warning(notice := failed_path_notice(FUSED, failure))
        engine.info = engine.info.noting(notice)
    else:
        for block in blocks:
            block.forward = partial(_fused_or_plain, compiled, block)
        engine.info = replace(engine.info, step_path=FUSED)


def _run_block(forward: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    return forward(*arguments, **named)


def _fused_or_plain(compiled: Any, block: nn.Module, /, *arguments: Any, **named: Any) -> Any:
    """A new kind of input is compiled anew, and a failure to do so must not cost the picture."""
    try:
        return compiled(type(block).forward, block, *arguments, **named)
    except torch._dynamo.exc.TorchDynamoException:
        log.warning("A block could not be compiled for this size, and runs plainly from now on.")
        del block.forward
        return block.forward(*arguments, **named)


def _first_prediction(engine: ImageEngine, denoiser: nn.Module) -> Tensor:
    """At the model's own size and guidance, since the compiler tunes for what it meets first."""
    predictions: list[Tensor] = []
    with denoiser.register_forward_hook(lambda _, __, output: predictions.append(output[0].float())):
        frames = engine.stream("a house", steps=2, seed=0)
        next(frames), next(frames)  # the noise and one step, so that the autoencoder is not needed
        frames.close()
    return predictions[0]
