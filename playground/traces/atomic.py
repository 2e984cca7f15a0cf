"""Writing a file so that it is either whole or as it was."""

import os
from pathlib import Path
from uuid import uuid4

from playground.errors import PlaygroundError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    target = Path(path)
    partial = target.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise PlaygroundError(f"{target} cannot be written: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def check_writable(path: Path) -> None:
    """For saying so before the work, and not after it."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise PlaygroundError(f"{path} cannot be written. Name a file in a folder that you may write to.")
