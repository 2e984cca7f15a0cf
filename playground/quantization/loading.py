"""Converts each weight as transformers reads it, so that the whole model never exists at full precision."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from playground.errors import PlaygroundError, is_out_of_memory
from playground.quantization.layers import convert, quantize, shapes_of_layers
from playground.quantization.schemes import converts, scheme_for_layer
from playground.quantization.stored import StoredMatrix, StoredWeight

_METHOD = "playground"


def while_loading(
    scheme: str, device: torch.device | None = None, stored: Mapping[str, StoredWeight] | None = None
) -> dict[str, Any]:
    """Arguments for transformers' `from_pretrained`. `device` is where it computes, if it lies elsewhere.

    The weights in `stored` are held as they are, whatever tensor the checkpoint has under their names.
    """
    config = _Config(scheme, str(device) if device else None)
    config.stored = dict(stored or {})
    return {"quantization_config": config}


@register_quantization_config(_METHOD)
class _Config(QuantizationConfigMixin):
    __slots__ = ("stored",)  # kept out of its dict, which transformers prints and saves
    stored: dict[str, StoredWeight]

    def __init__(self, scheme: str, device: str | None = None, **_: Any) -> None:
        self.quant_method: Any = _METHOD
        self.scheme, self.device, self.stored = scheme, device, {}


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    """Leaves a stand-in of no size for each weight, and swaps the layers once all are read."""

    def __init__(self, quantization_config: _Config, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.scheme = quantization_config.scheme
        self.stored, quantization_config.stored = quantization_config.stored, {}
        self.device = torch.device(quantization_config.device) if quantization_config.device else None
        self.shapes: dict[str, torch.Size] = {}
        self.faults: list[str] = []  # kept for the end, since transformers hides errors raised while it reads

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self.shapes = shapes_of_layers(model)
        self.schemes = {name: scheme_for_layer(self.scheme, name, model) for name in self.shapes}

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        if self.faults:
            raise PlaygroundError(self.faults[0], "model")
        quantize(model, self.scheme, self.device or model.device)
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
        scheme = self._quantizer.schemes.get(name, self._quantizer.scheme)
        device = self._quantizer.device or weight.device
        stored = self._quantizer.stored.pop(name, None)
        shape = stored.shape if stored else weight.shape
        if shape != self._quantizer.shapes.get(name, shape):
            self._quantizer.faults.append(f"The checkpoint has the wrong shape for {name}.")
        elif stored or (name in self._quantizer.shapes and converts(scheme, device, weight.dtype)):
            # NaN equals nothing, or transformers would tie two stored weights whose stand-ins are equal.
            nothing = weight.new_full((), torch.nan).expand(shape)
            stand_in: Any = nn.Parameter(nothing, requires_grad=False)
            try:
                stand_in.converted = (
                    StoredMatrix(stored.read(device), stored.kind)
                    if stored
                    else convert(weight, scheme, device)
                )
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                self._quantizer.faults.append(
                    f"{name} could not be held as {stored.kind if stored else scheme}: {error!s:.200}"
                )
            weight = stand_in
        return weight
