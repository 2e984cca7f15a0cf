"""Whether a model's name is a path or a hub id. `owner/name` can be either."""

import os

from playground.engines.loading.known_models import SUDOKU


class LocalPath(str):
    """A name that is a path, even once nothing lies there."""


class HubId(str):
    """A name that is the hub's, even once a folder has it too."""


def decide(name: str) -> LocalPath | HubId:
    """What the name is now. One that has been decided stays as it is."""
    if isinstance(name, LocalPath | HubId):
        return name
    return LocalPath(name) if _is_path(name) else HubId(name)


def _is_path(name: str) -> bool:
    if name.startswith(("/", ".", "~")) or "\\" in name or name[1:3] == ":/":
        return True
    # Unlike pathlib's, these tests do not raise for a name that is too long.
    if name.lower().endswith((".gguf", ".safetensors")):
        return ":" not in name or os.path.isfile(name)  # noqa: PTH113
    return name != SUDOKU.name and os.path.isdir(name)  # noqa: PTH112
