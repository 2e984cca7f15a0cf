"""How long to ask for the GPU. Too little cuts a run off; too much is refused by a visitor's quota."""

from math import ceil

from playground.engines.base import ModelInfo
from playground.settings.caps import most_passes
from playground.traces.trace import Trace

# These are estimates, and have not been measured on ZeroGPU.
_SECONDS_TO_BEGIN = 10
_SECONDS_A_STEP = {"text": 0.04, "image": 0.15}  # launching kernels; for images, the previews too
_BYTE_TOKENS_A_SECOND = 1e14  # with 16-bit weights, 100 TFLOP/s
_QUANTIZED = 4  # as much arithmetic on fewer bytes
_PIXELS_A_TOKEN = 256


def seconds_for(info: ModelInfo, trace: Trace) -> int:
    """For a run that has just begun, if it takes all of its steps."""
    settings = trace.settings
    if info.kind == "image":
        steps, guided = settings.steps, settings.guidance_scale > 1
        tokens = settings.n * settings.width * settings.height / _PIXELS_A_TOKEN
    else:
        steps = most_passes(settings)
        tokens, guided = trace.prompt_tokens + settings.length, settings.cfg_scale > 0
    weights = info.bytes_held * (1 if info.quantization == "none" else _QUANTIZED)
    step = _SECONDS_A_STEP[info.kind] + (1 + guided) * tokens * weights / _BYTE_TOKENS_A_SECOND
    return ceil(_SECONDS_TO_BEGIN + float(steps * step))
