"""GGUF files for the tests: the tiny checkpoints converted, and altered copies of those."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from huggingface_hub import constants

import playground
from playground.models.repository import Repository
from tests.support.oracle import ORACLE

gguf = pytest.importorskip("gguf", reason="needs the extra gguf: make gguf")
pytest.importorskip("llama_cpp", reason="needs the extra gguf: make gguf")

FOLDERS = ("llada", "llada-moe", "dream", "modernbert")
_scratch = TemporaryDirectory(prefix="gguf-tests-")


def convert(model, kind, target, **options):
    from playground.engines.gguf import checkpoint_reader, convert

    convert.convert(
        checkpoint_reader.CheckpointReader(Repository.named(str(model)), None), kind, target, **options
    )
    return target


@cache
def tiny_file(folder, kind="f32"):
    return convert(ORACLE / folder, kind, Path(_scratch.name, f"{folder}-{kind}.gguf"))


@cache
def tiny_engine(folder, kind="f32", **options):
    """Through the conversion cache, as the page's control does it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", _scratch.name)
        return playground.load(ORACLE / folder, device="cpu", quantization=kind, **options)


def rewritten(path, target, metadata=None, tensors=None, architecture=None, **writer_options):
    """A copy with some keys or tensors changed. None removes one; a function alters it."""

    def changed(name, value, changes):
        change = (changes or {}).get(name, value)
        return change(value) if callable(change) else change

    reader = gguf.GGUFReader(path)
    architecture = architecture or reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture, **writer_options)
    for key, field in reader.fields.items():
        value = changed(key, field.contents(), metadata)
        if value is not None and not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, value, *field.types)
    for key in (metadata or {}).keys() - reader.fields.keys():
        if isinstance(metadata[key], int):
            writer.add_uint32(key, metadata[key])
    for tensor in reader.tensors:
        if (data := changed(tensor.name, tensor.data, tensors)) is not None:
            writer.add_tensor(tensor.name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
