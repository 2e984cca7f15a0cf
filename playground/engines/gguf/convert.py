"""Writing a checkpoint as a GGUF file."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
import numpy as np
from gguf import LlamaFileType
from tqdm import tqdm

from playground.atomic import replacing, scratch_file
from playground.engines.gguf import child, layout, library
from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.head import BIAS_KEY
from playground.engines.gguf.metadata import FAMILY_KEY, STOPS_KEY
from playground.engines.gguf.sizes import file_size, slot_bytes, slot_type
from playground.engines.gguf.tokenizer import write_tokenizer
from playground.errors import PlaygroundError
from playground.status import Progress, Status, format_bytes, ignore_progress

_FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}
_TENSOR_DONE = re.compile(r"\[ *(\d+)/ *(\d+)\]")

Report = Callable[[float], None]


def convert(
    checkpoint: CheckpointReader, kind: str, target: Path, progress: Progress = ignore_progress
) -> None:
    """`kind` is one of GGUF_TYPES. The target is replaced only once the new file is whole."""
    try:
        with replacing(target) as draft:
            check_disk_room(checkpoint, kind, draft.parent)
            checkpoint.download()
            checkpoint.check_tensors()
            with _reporting(f"Converting {checkpoint.name} to {kind}", progress) as report:
                (_write_through_f16 if kind == "q4_k_m" else _write)(checkpoint, kind, draft, report)
    except OSError as error:
        raise PlaygroundError(f"{target.name} could not be written: {error.strerror or error}.") from error


def check_disk_room(checkpoint: CheckpointReader, kind: str, folder: Path) -> None:
    needed = file_size(checkpoint, kind) + (file_size(checkpoint, "f16") if kind == "q4_k_m" else 0)
    if (free := shutil.disk_usage(folder).free) < needed:
        sizes = f"needs {format_bytes(needed)} on a disk where {format_bytes(free)} is free"
        raise PlaygroundError(f"The conversion {sizes}. Make room, or choose a smaller type.")


@contextmanager
def _reporting(label: str, progress: Progress) -> Iterator[Report]:
    style = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=1, bar_format=style, leave=False, disable=not sys.stderr.isatty()) as bar:

        def report(fraction: float) -> None:
            bar.update(fraction - bar.n)
            progress(Status("loading", f"{label}: {fraction:.0%}", fraction))

        report(0)
        yield report


def _write(checkpoint: CheckpointReader, kind: str, path: Path, report: Report) -> None:
    with closing(gguf.GGUFWriter(path, checkpoint.architecture)) as writer:
        _describe(writer, checkpoint, kind)
        for slot in checkpoint.slots:
            size, stored_as = slot_bytes(slot, kind), slot_type(slot, kind)
            writer.add_tensor_info(slot.name, slot.shape, np.dtype(np.float32), size, stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, file_size(checkpoint, kind)
        for slot in checkpoint.slots:
            writer.write_tensor_data(gguf.quantize(checkpoint.weights(slot).numpy(), slot_type(slot, kind)))
            done += slot_bytes(slot, kind)
            report(done / total)


def _write_through_f16(checkpoint: CheckpointReader, kind: str, path: Path, report: Report) -> None:
    """Only llama.cpp itself can write the K types, and it reads them from a file."""

    def follow(line: str) -> None:
        if count := _TENSOR_DONE.match(line):
            report(0.2 + 0.8 * int(count[1]) / int(count[2]))

    library.start()
    with scratch_file(path.parent) as halves:
        _write(checkpoint, "f16", halves, lambda fraction: report(0.2 * fraction))
        reason = child.run(kind, halves, path, on_line=follow)
    if reason:
        raise PlaygroundError(f"llama.cpp could not quantize {checkpoint.name}: {reason}.", "model")


def _describe(writer: gguf.GGUFWriter, checkpoint: CheckpointReader, kind: str) -> None:
    is_encoder = checkpoint.architecture == "modern-bert"
    # By this name llama.cpp knows that [MASK] takes the space before it.
    title = checkpoint.title + "-tuned" * checkpoint.is_tuned
    writer.add_name(f"{title} (modern-bert)" if is_encoder else title)
    writer.add_file_type(_FILE_TYPES[kind])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    layout.write_sizes(writer, checkpoint.config)
    write_tokenizer(writer, checkpoint.name, checkpoint.tokenizer, checkpoint.config.vocab_size)
    mask, stops = checkpoint.special_ids()
    writer.add_mask_token_id(mask)
    writer.add_diffusion_shift_logits(checkpoint.family.traits.shifted)
    writer.add_string(FAMILY_KEY, checkpoint.family.name)
    writer.add_array(STOPS_KEY, stops)
    if is_encoder:
        writer.add_array(
            BIAS_KEY, checkpoint.tensor("decoder.bias", (checkpoint.config.vocab_size,)).tolist()
        )
