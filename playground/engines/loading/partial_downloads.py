"""Clearing away interrupted downloads.

The hub client cannot resume its own, and removes a partial file only if its thread gets to unwind.
"""

import atexit
import re
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import WeakFileLock

_PARTIAL = re.compile(r"(?P<etag>\w+)\.[0-9a-f]{8}\.incomplete")


def remove_abandoned(name: str) -> None:
    """What a killed process left of this model. A download in progress holds its file's lock."""
    cache, folder = Path(constants.HF_HUB_CACHE), repo_folder_name(repo_id=name, repo_type="model")
    for path in (cache / folder / "blobs").glob("*.incomplete"):
        if partial := _PARTIAL.fullmatch(path.name):
            lock = cache / ".locks" / folder / f"{partial['etag']}.lock"
            with suppress(OSError), WeakFileLock(lock, timeout=0.2):
                path.unlink()


def remove_own_at_exit() -> None:
    atexit.unregister(_remove_own)
    atexit.register(_remove_own)


def _remove_own() -> None:
    with suppress(OSError, psutil.Error):  # Windows keeps an open file, until remove_abandoned finds it
        for file in psutil.Process().open_files():
            if _PARTIAL.fullmatch(Path(file.path).name):
                Path(file.path).unlink()
