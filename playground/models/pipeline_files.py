"""Which files a diffusers pipeline needs, and whether they are all at hand. It does not import diffusers."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from playground.errors import PlaygroundError
from playground.models.repository import Repository
from playground.models.weights import shards_of

_SMALL_FILES = (".json", ".txt", ".model", ".jinja")
_STEMS = {
    "safetensors": ("diffusion_pytorch_model", "model"),
    "bin": ("diffusion_pytorch_model", "pytorch_model"),
}
# By a part's class: the sets of files, any of which will do. Any other part is a network.
_NEEDED = {
    "Scheduler": [["scheduler_config.json"]],
    "Tokenizer": [
        ["tokenizer_config.json", *vocabulary]
        for vocabulary in (
            ["vocab.json", "merges.txt"],
            ["tokenizer.json"],
            ["spiece.model"],
            ["tokenizer.model"],
            ["vocab.txt"],
        )
    ],
    "Processor|FeatureExtractor": [["preprocessor_config.json"], ["processor_config.json"]],
    "Guid": [["guider_config.json"]],
}


def parts_of(index: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The library and the class of each part that a model_index.json names."""
    return {
        name: (str(entry[0]), str(entry[1]))
        for name, entry in index.items()
        if isinstance(entry, list) and len(entry) == 2 and entry[0] and not name.startswith("_")
    }


def network_folders(repository: Repository, index: Mapping[str, Any]) -> dict[str, str]:
    """Each network's folder, with a slash. The oldest pipelines keep their one network at the top."""
    names = [name for name, (_, class_name) in parts_of(index).items() if not _needed_by(class_name)]
    is_flat = len(names) == 1 and not repository.holds(f"{names[0]}/config.json")
    return {name: "" if is_flat else f"{name}/" for name in names}


def weight_files(folder: str, half: bool = False) -> list[str]:
    """Those that a network may have, best first. With `half`, half-precision files are preferred."""
    return [
        folder + name
        for extension, stems in _STEMS.items()
        for variant in ((".fp16", "") if half else ("", ".fp16"))
        for stem in stems
        for name in (
            f"{stem}{variant}.{extension}",
            f"{stem}.{extension}.index{variant}.json",
            f"{stem}{variant}.{extension}.index.json",
        )
    ]


def weights_at_hand(repository: Repository, folder: str) -> list[str]:
    """The files of the best copy that is whole, or none."""
    for name in filter(repository.holds, weight_files(folder)):
        if all(map(repository.holds, shards := shards_of(repository, name))):
            return shards
    return []


def missing_small_file(repository: Repository, index: Mapping[str, Any]) -> str | None:
    """A config or a vocabulary that is not at hand. A tokenizer would load without one, and know no words."""
    networks = network_folders(repository, index)
    is_flat = "" in networks.values()
    for name, (_, class_name) in parts_of(index).items():
        folders = (f"{name}/", "") if is_flat else (f"{name}/",)
        choices = _needed_by(class_name) or [["config.json"]]
        missing = [
            [at + f for f in files if not repository.holds(at + f)] for at in folders for files in choices
        ]
        if all(missing):
            return missing[0][0]
    return None


def download_small_files(repository: Repository, index: Mapping[str, Any], weights_too: bool) -> None:
    """The hub is asked unless all is at hand, since another program may have cached just some parts."""
    folders = network_folders(repository, index).values() if weights_too else ()
    if missing_small_file(repository, index) or not all(weights_at_hand(repository, at) for at in folders):
        paths = [PurePosixPath(name) for name in sorted(repository.listing) if name.endswith(_SMALL_FILES)]
        wanted = [
            path for path in paths if str(path.parent) in parts_of(index) and ".index." not in path.name
        ]
        wanted += [path for path in paths if str(path) in ("config.json", "scheduler_config.json")]
        # Configs come last, so that a download that was stopped never looks whole.
        repository.download(sorted(map(str, wanted), key=lambda name: name.endswith("config.json")))
    if missing := missing_small_file(repository, index):
        raise PlaygroundError(f"{repository.name} is incomplete: {missing} is missing.", "model")


def _needed_by(class_name: str) -> list[list[str]] | None:
    return next((files for pattern, files in _NEEDED.items() if re.search(pattern, class_name)), None)
