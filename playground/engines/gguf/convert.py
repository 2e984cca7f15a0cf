"""Writing a checkpoint as a GGUF file."""

import re
import sys
from collections.abc import Callable
from contextlib import closing
from math import prod
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType, LlamaFileType
from tqdm import tqdm

from playground.engines.gguf import child, layout, library
from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.engine import FAMILY_KEY, STOPS_KEY
from playground.engines.gguf.head import BIAS_KEY
from playground.engines.gguf.scratch import draft_of
from playground.engines.gguf.tokenizer import write_tokenizer
from playground.errors import PlaygroundError
from playground.status import Progress, Status, ignore_progress

_FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}
_Q4_K_M_SHARE_OF_F16 = 0.36  # a little over what its mix of types comes to
_TENSOR_DONE = re.compile(r"\[ *(\d+)/ *(\d+)\]")

Report = Callable[[float], None]


def convert(source: CheckpointReader, kind: str, target: Path, progress: Progress = ignore_progress) -> None:
    """`kind` is one of GGUF_TYPES. The target is replaced only once the new file is whole."""
    label = f"Converting {source.name} to {kind}"
    room = file_size(source, kind) + (file_size(source, "f16") if kind == "q4_k_m" else 0)
    with draft_of(target, room) as draft:
        source.download()
        source.check_tensors()
        style = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        with tqdm(desc=label, total=1, bar_format=style, leave=False, disable=not sys.stderr.isatty()) as bar:

            def report(fraction: float) -> None:
                bar.update(fraction - bar.n)
                progress(Status("loading", f"{label}: {fraction:.0%}", fraction))

            report(0)
            (_write_through_f16 if kind == "q4_k_m" else _write)(source, kind, draft, report)


def file_size(source: CheckpointReader, kind: str) -> int:
    """Of the weights; for q4_k_m it is an estimate."""
    if kind == "q4_k_m":
        return int(file_size(source, "f16") * _Q4_K_M_SHARE_OF_F16)
    return sum(_stored_bytes(slot, kind) for slot in source.slots)


def _write(source: CheckpointReader, kind: str, path: Path, report: Report) -> None:
    with closing(gguf.GGUFWriter(path, source.architecture)) as writer:
        _describe(writer, source, kind)
        for slot in source.slots:
            size, stored_as = _stored_bytes(slot, kind), _stored_as(slot, kind)
            writer.add_tensor_info(slot.name, slot.shape, np.dtype(np.float32), size, stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, file_size(source, kind)
        for slot in source.slots:
            writer.write_tensor_data(gguf.quantize(source.weights(slot).numpy(), _stored_as(slot, kind)))
            done += _stored_bytes(slot, kind)
            report(done / total)


def _write_through_f16(source: CheckpointReader, kind: str, path: Path, report: Report) -> None:
    """Only llama.cpp itself can write the K types, and it reads them from a file."""

    def follow(line: str) -> None:
        if count := _TENSOR_DONE.match(line):
            report(0.2 + 0.8 * int(count[1]) / int(count[2]))

    library.start()
    halves = path.with_name("f16")
    _write(source, "f16", halves, lambda fraction: report(0.2 * fraction))
    if reason := child.run(kind, halves, path, on_line=follow):
        raise PlaygroundError(f"llama.cpp could not quantize {source.name}: {reason}.", "model")


def _describe(writer: gguf.GGUFWriter, source: CheckpointReader, kind: str) -> None:
    is_encoder = source.architecture == "modern-bert"
    # By this name llama.cpp knows that [MASK] takes the space before it.
    writer.add_name(f"{source.title} (modern-bert)" if is_encoder else source.title)
    writer.add_file_type(_FILE_TYPES[kind])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    layout.write_sizes(writer, source.config)
    write_tokenizer(writer, source.name, source.tokenizer, source.config.vocab_size)
    mask, stops = source.special_ids()
    writer.add_mask_token_id(mask)
    writer.add_diffusion_shift_logits(source.family.traits.shifted)
    writer.add_string(FAMILY_KEY, source.family.name)
    writer.add_array(STOPS_KEY, stops)
    if is_encoder:
        writer.add_array(BIAS_KEY, source.tensor("decoder.bias", (source.config.vocab_size,)).tolist())


def _stored_as(slot: layout.TensorSlot, kind: str) -> GGMLQuantizationType:
    # llama.cpp wants vectors in float32. Rounding a router would change which experts are chosen.
    if kind == "f32" or len(slot.shape) == 1 or "ffn_gate_inp" in slot.name:
        return GGMLQuantizationType.F32
    fills_blocks = slot.shape[-1] % gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0] == 0
    return GGMLQuantizationType.Q8_0 if kind == "q8_0" and fills_blocks else GGMLQuantizationType.F16


def _stored_bytes(slot: layout.TensorSlot, kind: str) -> int:
    return prod(gguf.quant_shape_to_byte_shape(slot.shape, _stored_as(slot, kind)))
