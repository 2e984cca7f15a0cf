"""A checkpoint's tensors, checked and loaded onto a stock class."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import PreTrainedConfig, PreTrainedModel

from playground import process
from playground.devices.hardware import return_freed_memory
from playground.errors import PlaygroundError, is_out_of_memory, out_of_memory_loading
from playground.models.repository import WEIGHT_FILES, Repository
from playground.models.unmapping import unmap

# Encoders are published with the heads of their other pretraining tasks, which filling masks never uses.
_OTHER_HEADS = re.compile(r"(^|\.)(pooler|seq_relationship|sop_classifier)\.")


@dataclass(frozen=True)
class Pending:
    """A tensor that is computed as `[...]` reads it, like the slices that transformers takes from a file."""

    shape: torch.Size
    compute: Callable[[], torch.Tensor]

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self.compute()[index]


Tensors = dict[str, torch.Tensor | Pending]
Replacement = str | Callable[[re.Match[str]], str]


def renamed(name: str, renames: Mapping[str, Replacement]) -> str:
    """The patterns are applied in order, each to the result of the one before."""
    for pattern, replacement in renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def download_weights(repository: Repository) -> list[str]:
    """The names of the files that hold a transformers checkpoint's tensors."""
    return download_shards(repository, repository.require(*WEIGHT_FILES))


def download_shards(repository: Repository, filename: str) -> list[str]:
    """Fetch a weight file, or an index and its shards. A damaged file is refused now, and not as it loads.

    By then, another model may have been unloaded to make room.
    """
    repository.download([filename])
    shards = shards_of(repository, filename)
    repository.download(shards)
    for shard in shards:
        if shard.endswith(".safetensors"):
            tensor_shapes(repository, shard)
    return shards


def shards_of(repository: Repository, filename: str) -> list[str]:
    """The files that an index lists. Any other weight file is its own single shard."""
    if not filename.endswith(".json"):
        return [filename]
    folder, slash, _ = filename.rpartition("/")
    return sorted(
        {folder + slash + shard for shard in repository.read_json(filename).get("weight_map", {}).values()}
    )


def tensor_shapes(repository: Repository, filename: str) -> dict[str, list[int]]:
    """From a safetensors file's header."""
    return {name: list(tensor.shape) for name, tensor in stored_tensors(repository, filename).items()}


def metadata_of(repository: Repository, filename: str) -> dict[str, str]:
    """The texts in a safetensors file's header."""
    return dict(_opened(repository, filename).metadata() or {})


def stored_tensors(repository: Repository, filename: str) -> Tensors:
    """Each is read into memory of its own when it is asked for, and is not kept."""
    if not filename.endswith(".safetensors"):
        return {
            name: Pending(view.shape, view.clone) for name, view in read_tensors(repository, filename).items()
        }
    file = _opened(repository, filename)

    def read(name: str) -> torch.Tensor:
        with _reading(repository, filename):
            tensor: torch.Tensor = file.get_tensor(name).clone()  # into torch's memory, which is aligned
        return tensor

    shapes = {name: torch.Size(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    return {name: Pending(shape, partial(read, name)) for name, shape in shapes.items()}


def _opened(repository: Repository, filename: str) -> Any:
    """Not mapped, since the system may refuse to map a file that is larger than its memory."""
    with _reading(repository, filename):
        return safe_open(repository.folder / filename, "pt", backend="pread")


def read_tensors(repository: Repository, filename: str) -> dict[str, torch.Tensor]:
    """Views of the file, which take no memory of their own."""
    path = repository.folder / filename
    with _reading(repository, filename):
        if filename.endswith(".safetensors"):
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))


def mapped_tensors(repository: Repository) -> dict[str, torch.Tensor]:
    shards = download_weights(repository)
    return {name: tensor for shard in shards for name, tensor in read_tensors(repository, shard).items()}


@contextmanager
def _reading(repository: Repository, filename: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, RuntimeError, EOFError, UnpicklingError, OSError, MemoryError) as error:
        raise repository.damaged(filename, str(error).partition(". ")[0]) from None


def load_model(
    repository: Repository,
    stock_class: Any,
    config: PreTrainedConfig,
    spares: list[str] | None = None,
    title: str | None = None,
    **options: Any,
) -> PreTrainedModel:
    """transformers would fill a missing tensor with random values, so here that is an error.

    So is a tensor that has no place, unless there is a list of `spares` to add its name to.
    """
    process.quieten(transformers)
    try:
        with _load_report() as logged:
            model, report = stock_class.from_pretrained(
                repository.folder if options.get("state_dict") is None else None,
                config=config,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **options,
            )
    except (RuntimeError, EOFError) as error:  # a damaged pickle, or experts that do not stack
        if is_out_of_memory(RuntimeError(*logged)):
            raise out_of_memory_loading(repository.name) from None
        raise repository.damaged("A weight file", str(error).partition(". ")[0]) from error
    unexpected = [key for key in report["unexpected_keys"] if not _OTHER_HEADS.search(key)]
    if spares is not None:
        spares += unexpected
    faults = {
        "lacks": report["missing_keys"],
        "has the unexpected": unexpected if spares is None else [],
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
    }
    if found := [f"{fault} {some_of(keys)}" for fault, keys in faults.items() if keys]:
        message = f"{title or repository.name} is not a whole checkpoint: it {' and '.join(found)}."
        raise PlaygroundError(message, "model")
    loaded: PreTrainedModel = model.eval().requires_grad_(False)
    unmap(loaded)
    return_freed_memory()
    return loaded


@contextmanager
def _load_report() -> Iterator[list[str]]:
    """transformers tells only its log what went wrong while it converted a weight."""
    logger, lines = logging.getLogger("transformers.modeling_utils"), []

    def keep(record: logging.LogRecord) -> bool:
        lines.append(str(record.msg))
        return False

    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addFilter(keep)
    try:
        yield lines
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)


def some_of(keys: Iterable[str]) -> str:
    names = sorted(keys)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more tensors" if names[3:] else "")


def unused_notice(holder: str, keys: Collection[str]) -> str:
    return f"{holder} has tensors that this model does not use: {some_of(keys)}." if keys else ""
