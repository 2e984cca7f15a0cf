"""Converts each weight as transformers reads it, so that the whole model never exists at full precision."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from playground.engines.loading.quantization.layers import convert, convertible, output_layer, quantize
from playground.engines.loading.quantization.schemes import converts, scheme_for_layer
from playground.errors import PlaygroundError

_METHOD = "playground"


def while_loading(scheme: str) -> dict[str, Any]:
    """Keyword arguments for transformers' `from_pretrained`."""
    return {"quantization_config": _Config(scheme)}


@register_quantization_config(_METHOD)
class _Config(QuantizationConfigMixin):
    def __init__(self, scheme: str, **_: Any) -> None:
        self.quant_method: Any = _METHOD
        self.scheme = scheme


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    """Leaves a stand-in of no size for each weight, and swaps the layers once all are read."""

    def __init__(self, quantization_config: _Config, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.scheme = quantization_config.scheme
        self.shapes: dict[str, torch.Size] = {}
        self.faults: list[str] = []  # kept for the end, since transformers hides errors raised while it reads

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        # The output layer waits until the end, since it may be tied to the embeddings.
        layers = [entry for entry in convertible(model) if entry[1] is not output_layer(model)]
        self.shapes = {
            f"{path}.{name}": getattr(layer, name).shape for path, layer, names in layers for name in names
        }

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        if self.faults:
            raise PlaygroundError(self.faults[0], "model")
        quantize(model, self.scheme, model.device)
        return model

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self.shapes

    def get_quantize_ops(self) -> ConversionOps:
        return _Convert(self)

    @property
    def quantized_element_size(self) -> float | None:
        """transformers would reserve one block of a card for all weights, from which none could be freed."""
        return 0

    def is_serializable(self) -> bool:
        return False

    @property
    def is_trainable(self) -> bool:
        return False


class _Convert(ConversionOps):
    def __init__(self, quantizer: _Quantizer) -> None:
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *_: Any, **__: Any) -> dict[str, Any]:
        weights = {name: value[0] if isinstance(value, list) else value for name, value in input_dict.items()}
        return {name: self._stand_in(name, weight) for name, weight in weights.items()}

    def _stand_in(self, name: str, weight: Tensor) -> Tensor:
        scheme = scheme_for_layer(self._quantizer.scheme, name)
        if weight.shape != self._quantizer.shapes.get(name, weight.shape):
            self._quantizer.faults.append(f"The checkpoint has the wrong shape for {name}.")
        elif name in self._quantizer.shapes and converts(scheme, weight.device, weight.dtype):
            # NaN equals nothing, or transformers would tie two stored weights whose stand-ins are equal.
            nothing = weight.new_full((), torch.nan).expand(weight.shape)
            stand_in: Any = nn.Parameter(nothing, requires_grad=False)
            try:
                stand_in.converted = convert(weight, scheme, weight.device)
            except Exception as error:
                self._quantizer.faults.append(f"{name} could not be held as {scheme}: {error!s:.200}")
            weight = stand_in
        return weight
