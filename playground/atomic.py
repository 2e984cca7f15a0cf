"""Writing a file so that it is either whole or as it was."""

import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import time
from uuid import uuid4
from zlib import crc32

import psutil

from playground.errors import PlaygroundError

_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.(?P<machine>[0-9a-f]{8})-(?P<process>[0-9]{1,9})\.partial")
_LONGEST_SAVE = 3600  # seconds


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    try:
        with replacing(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise PlaygroundError(f"{Path(path)} cannot be written: {error.strerror}.") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden file to write to, which takes the place of `path` if the block ends without an error.

    A file that is replaced keeps its permissions, and a link stays a link.
    """
    target = Path(os.path.realpath(path))
    before = target.stat() if target.exists() else None
    with scratch_file(target.parent, 0o600 if before else 0o666) as draft:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if before:
            _take_permissions(draft, before)
        draft.replace(target)


@contextmanager
def scratch_file(folder: Path, mode: int = 0o600) -> Iterator[Path]:
    """It is removed afterwards. If the process is killed, the next one to write in the folder removes it."""
    _remove_abandoned(folder)
    path = folder / f".{uuid4().hex}.{_machine()}-{os.getpid()}.partial"
    path.touch(mode, exist_ok=False)
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def check_writable(path: Path) -> None:
    """For saying so before the work, and not after it."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise PlaygroundError(f"{path} cannot be written. Name a file in a folder that you may write to.")


def _take_permissions(path: Path, before: os.stat_result) -> None:
    """As far as this user and this file system allow."""
    for owner, group in ((-1, before.st_gid), (before.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, owner, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(before.st_mode))


def _remove_abandoned(folder: Path) -> None:
    """What killed saves have left. Whether another machine's writer lives cannot be told, so age decides."""
    with suppress(OSError):
        for match in filter(None, map(_PARTIAL.fullmatch, os.listdir(folder))):  # noqa: PTH208 (it is quicker)
            with suppress(OSError):
                is_old = time() - (folder / match[0]).stat().st_mtime > _LONGEST_SAVE
                if not psutil.pid_exists(int(match["process"])) if match["machine"] == _machine() else is_old:
                    (folder / match[0]).unlink()


def _machine() -> str:
    return f"{crc32(socket.gethostname().encode(errors='replace')):08x}"
