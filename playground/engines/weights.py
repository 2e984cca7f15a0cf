"""A checkpoint's tensors, checked and loaded onto a stock class."""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging as transformers_logging

from playground.engines.attention import attention_for
from playground.engines.families import Family
from playground.engines.hardware import BUILDING
from playground.engines.repository import WEIGHT_FILES, Repository
from playground.errors import PlaygroundError

# Encoders are published with the heads of their other pretraining tasks, which filling masks never uses.
_OTHER_HEADS = re.compile(r"(^|\.)(pooler|seq_relationship|sop_classifier)\.")


def download_weights(repository: Repository) -> None:
    filename = repository.require(*WEIGHT_FILES)
    shards = [filename]
    if filename.endswith(".index.json"):
        shards = sorted(set(repository.read_json(filename).get("weight_map", {}).values()))
        repository.download(shards)
    for shard in shards:
        if shard.endswith(".safetensors"):
            try:
                with safe_open(repository.folder / shard, "pt"):
                    pass
            except SafetensorError as error:
                raise repository.damaged(shard, str(error)) from None


def skeleton(family: Family, config: PreTrainedConfig) -> PreTrainedModel:
    """The model without weights, for its sizes."""
    with BUILDING, torch.device("meta"):
        model: PreTrainedModel = _auto_class(family).from_config(deepcopy(config))
    return model


def load_model(
    repository: Repository, family: Family, config: PreTrainedConfig, device: torch.device, dtype: torch.dtype
) -> PreTrainedModel:
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()  # its load report is turned into an error below
    try:
        model, report = _auto_class(family).from_pretrained(
            repository.folder,
            config=config,
            dtype=dtype,
            device_map={"": device},
            key_mapping=dict(family.tensor_names) or None,
            attn_implementation=attention_for(config),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=False,
        )
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, EOFError) as error:  # a damaged pickle, or experts that do not stack
        raise repository.damaged("A weight file", str(error).partition(".")[0]) from error
    faults = {
        "lacks": report["missing_keys"],
        "has the unexpected": [key for key in report["unexpected_keys"] if not _OTHER_HEADS.search(key)],
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
    }
    if found := [f"{fault} {_some(keys)}" for fault, keys in faults.items() if keys]:
        message = f"{repository.name} is not a whole {family.name} checkpoint: it {' and '.join(found)}."
        raise PlaygroundError(message, "model")
    loaded: PreTrainedModel = model.eval().requires_grad_(False)
    return loaded


def _auto_class(family: Family) -> Any:
    return AutoModelForMaskedLM if family.head == "masked" else AutoModelForCausalLM


def _some(keys: Iterable[str]) -> str:
    names = sorted(keys)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more tensors" if names[3:] else "")
