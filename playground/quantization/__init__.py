"""How weights are held: quantized, or on a CPU packed for speed at full precision."""

from playground.quantization.layers import (
    bytes_held,
    bytes_needed,
    convertible,
    quantize,
    quantize_layer,
    shapes_of_layers,
)
from playground.quantization.loading import while_loading
from playground.quantization.schemes import check_offered, offered

__all__ = [
    "bytes_held",
    "bytes_needed",
    "check_offered",
    "convertible",
    "offered",
    "quantize",
    "quantize_layer",
    "shapes_of_layers",
    "while_loading",
]
