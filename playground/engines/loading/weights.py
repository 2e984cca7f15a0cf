"""A checkpoint's tensors, checked and loaded onto a stock class."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import logging as transformers_logging

from playground.engines.faults import out_of_memory_loading
from playground.engines.loading.hardware import return_freed_memory
from playground.engines.loading.repository import WEIGHT_FILES, Repository
from playground.engines.loading.unmapping import unmap
from playground.errors import PlaygroundError

# Encoders are published with the heads of their other pretraining tasks, which filling masks never uses.
_OTHER_HEADS = re.compile(r"(^|\.)(pooler|seq_relationship|sop_classifier)\.")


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
    with _reading(repository, filename), safe_open(repository.folder / filename, "pt") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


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
    except (SafetensorError, RuntimeError, EOFError, UnpicklingError, OSError) as error:
        raise repository.damaged(filename, str(error).partition(". ")[0][:120]) from None


def load_model(
    repository: Repository,
    stock_class: Any,
    config: PreTrainedConfig,
    allows_spares: bool = False,
    **options: Any,
) -> PreTrainedModel:
    """transformers would fill a missing tensor with random values, so here that is an error."""
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()  # its load report is turned into an error below
    try:
        model, report = stock_class.from_pretrained(
            None if options.get("state_dict") else repository.folder,
            config=config,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    except torch.OutOfMemoryError:
        raise out_of_memory_loading(repository.name) from None
    except (RuntimeError, EOFError) as error:  # a damaged pickle, or experts that do not stack
        raise repository.damaged("A weight file", str(error).partition(".")[0]) from error
    faults = {
        "lacks": report["missing_keys"],
        "has the unexpected": [
            key for key in report["unexpected_keys"] if not (allows_spares or _OTHER_HEADS.search(key))
        ],
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
    }
    if found := [f"{fault} {_some(keys)}" for fault, keys in faults.items() if keys]:
        message = f"{repository.name} is not a whole checkpoint: it {' and '.join(found)}."
        raise PlaygroundError(message, "model")
    loaded: PreTrainedModel = model.eval().requires_grad_(False)
    unmap(loaded)
    return_freed_memory()
    return loaded


def _some(keys: Iterable[str]) -> str:
    names = sorted(keys)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more tensors" if names[3:] else "")
