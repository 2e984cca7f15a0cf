"""How weights are held: quantized, or on a CPU packed for speed at full precision."""

from playground.engines.loading.quantization.layers import bytes_held, bytes_needed, quantize
from playground.engines.loading.quantization.loading import while_loading
from playground.engines.loading.quantization.schemes import check_offered, offered

__all__ = ["bytes_held", "bytes_needed", "check_offered", "offered", "quantize", "while_loading"]
