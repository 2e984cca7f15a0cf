"""Checkpoints that compressed-tensors or NVIDIA's Model Optimizer has quantized to integers, FP8 or NVFP4.

Only their weights' form is used. Activations and the cache keep the model's own precision, which is no less
exact than what such a config asks for.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from math import prod
from typing import Any, Self

import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError
from playground.models.weights import Pending
from playground.quantization import convertible
from playground.quantization.stored import BITS, Kind, Planes, StoredWeight, fields, joined

Entry = Tensor | Pending | StoredWeight

_FORMATS = ("pack-quantized", "float-quantized", "int-quantized", "naive-quantized", "nvfp4-pack-quantized")
_OF_ACTIVATIONS = re.compile(r"\.((input|output)_(global_)?(scale|zero_point)|[qkv]_(scale|zero_point))$")
_EXPERT = re.compile(r"(?P<experts>.*\.experts)\.(?P<number>\d+)\.(?P<part>gate|up|down)_proj\.weight")


@dataclass(frozen=True)
class Compression:
    """What a config says of the stored weights. It is enough to size a model before its download."""

    kind: Kind
    group: int | None  # None is a scale for each row or for the whole matrix
    block_rows: int = 1  # that share their scales
    is_symmetric: bool = True
    ignored: tuple[str, ...] = ()

    @classmethod
    def declared_in(cls, config: Mapping[str, Any]) -> Self | None:
        """None for a checkpoint that is not quantized, or not in a form that is read here."""
        declared = config.get("quantization_config")
        if not isinstance(declared, dict):
            return None
        ignored = tuple(map(str, declared.get("ignore") or declared.get("exclude_modules") or ()))
        if declared.get("quant_method") == "modelopt":
            forms: dict[Any, Self] = {
                "NVFP4": cls("fp4", 16, ignored=ignored),
                "FP8": cls("fp8", None, ignored=ignored),
            }
            return forms.get(declared.get("quant_algo"))
        rearranges = declared.get("transform_config") or declared.get("sparsity_config")
        if (
            declared.get("quant_method") != "compressed-tensors"
            or declared.get("format") not in _FORMATS
            or rearranges
        ):
            return None
        groups = (declared.get("config_groups") or {}).values()
        found = {cls._of_weights(group.get("weights") or {}, ignored) for group in groups}
        return found.pop() if len(found) == 1 else None

    @classmethod
    def _of_weights(cls, weights: Mapping[str, Any], ignored: tuple[str, ...]) -> Self | None:
        kind: Any = f"{'fp' if weights.get('type') == 'float' else 'int'}{weights.get('num_bits')}"
        block_rows, group = weights.get("block_structure") or (1, weights.get("group_size"))
        if kind not in ("int4", "int8", "fp4", "fp8") or weights.get("actorder") in ("group", True):
            return None
        return cls(
            kind, group if (group or 0) > 0 else None, block_rows, weights.get("symmetric", True), ignored
        )

    def expected_sizes(self, skeleton: Any) -> dict[str, int]:
        """The bytes of each weight that the config does not leave out."""
        head, sizes = skeleton.get_output_embeddings(), dict[str, int]()
        for path, layer, names in convertible(skeleton):
            own_name = path if isinstance(layer, nn.Linear) else f"{path}.0.down_proj"
            if layer is not head and not any(_matches(own_name, pattern) for pattern in self.ignored):
                sizes |= {f"{path}.{name}": self._bytes_of(getattr(layer, name).shape) for name in names}
        return sizes

    def gather(self, model: str, stored: Mapping[str, Tensor | Pending]) -> dict[str, Entry]:
        """The checkpoint's tensors, with each quantized weight and its scales as one."""
        entries: dict[str, Entry] = {k: v for k, v in stored.items() if not _OF_ACTIVATIONS.search(k)}
        for prefix in [name.removesuffix("_scale") for name in stored if name.endswith(".weight_scale")]:
            endings = ("", "_packed", "_scale", "_scale_2", "_global_scale", "_zero_point", "_shape")
            own: dict[str, Any] = {
                end: entries.pop(prefix + end) for end in endings if prefix + end in entries
            }
            entries[prefix] = self._weight(f"{prefix} of {model}", own)
        return entries

    def _bytes_of(self, shape: torch.Size) -> int:
        groups, rows = shape[-1] // (self.group or shape[-1]), prod(shape[:-1])
        beside = groups + 4 if self.kind == "fp4" else groups * (2 if self.is_symmetric else 6)
        return prod(shape) * BITS[self.kind] // 8 + rows * beside

    def _weight(self, title: str, own: Mapping[str, Tensor | Pending]) -> StoredWeight:
        codes, bits = own.get("_packed", own.get("")), BITS[self.kind]
        if codes is None or len(codes.shape) != 2:
            raise PlaygroundError(f"{title} has scales, and no matrix that they belong to.", "model")
        in_words = "_packed" in own and self.kind != "fp4"
        outputs, inputs = codes.shape[0], codes.shape[1] * (32 if in_words else 8) // bits
        groups, rest = divmod(inputs, self.group or inputs)
        counts = (-(-outputs // self.block_rows) * groups, 1)
        is_padded = "_shape" in own and own["_shape"][...].tolist() != [outputs, inputs]
        if rest or is_padded or prod(own["_scale"].shape) not in counts:
            raise PlaygroundError(f"{title} does not have the scales that its config describes.", "model")

        def by_row(values: Tensor) -> Tensor:
            rows = values.reshape(-1, groups if values.numel() > 1 else 1)
            return rows.repeat_interleave(self.block_rows if len(rows) > 1 else outputs, 0)[:outputs]

        def read(device: torch.device) -> Planes:
            low, scales = codes[...], own["_scale"][...]
            if low.is_floating_point() and low.dtype != torch.float8_e4m3fn:
                raise ValueError(f"it is stored as {low.dtype}")
            low = low.view(torch.uint8) ^ 128 if low.dtype == torch.int8 else low.view(torch.uint8)
            scales = by_row(scales.view(torch.uint8) if scales.dtype == torch.float8_e4m3fn else scales)
            offsets = factors = None
            if not self.is_symmetric:
                zeros = own["_zero_point"][...]
                offsets = (
                    by_row(_from_words(zeros, bits, outputs) if zeros.dtype == torch.int32 else zeros)
                    * scales.float()
                )
            if self.kind == "fp4":
                factor = own["_scale_2"][...] if "_scale_2" in own else 1 / own["_global_scale"][...]
                factors = factor.float().reshape(1, 1).expand(outputs, 1)
            return Planes(low, None, scales, offsets, factors).map(lambda plane: plane.to(device))

        shape = torch.Size([outputs, inputs])
        return StoredWeight(self.kind, shape, read, self._bytes_of(shape))


def with_experts_joined(model: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The stock classes hold a layer's experts as two tensors, where files have three for each expert."""
    layers: dict[str, dict[tuple[int, str], StoredWeight]] = {}
    others = {}
    for name, entry in entries.items():
        if isinstance(entry, StoredWeight) and (match := _EXPERT.fullmatch(name)):
            layers.setdefault(match["experts"], {})[int(match["number"]), match["part"]] = entry
        else:
            others[name] = entry
    for path, parts in layers.items():
        numbers = range(max(parts)[0] + 1)
        try:
            gate_up = [joined([parts[number, "gate"], parts[number, "up"]]) for number in numbers]
            others[f"{path}.gate_up_proj"] = joined(gate_up, as_experts=True)
            others[f"{path}.down_proj"] = joined(
                [parts[number, "down"] for number in numbers], as_experts=True
            )
        except (KeyError, ValueError):
            message = f"The experts in {path} of {model} are not all there, or not all quantized alike."
            raise PlaygroundError(message, "model") from None
    return others


def _from_words(zeros: Tensor, bits: int, outputs: int) -> Tensor:
    """Zero points are packed down their columns."""
    codes = fields(zeros.T.reshape(-1).clone().view(torch.uint8), bits).view(zeros.shape[1], -1)
    return codes[:, :outputs].T.float().sub_(2 ** (bits - 1))


def _matches(path: str, pattern: str) -> bool:
    """Only sizes depend on it. A regex from a file could take for ever, so it is read as a wildcard."""
    if pattern.startswith("re:"):
        pattern = pattern[3:].replace(".*", "*").replace("\\", "").strip("^$") + "*" * (pattern[-1] != "$")
    return path == pattern or fnmatch(path, pattern)
