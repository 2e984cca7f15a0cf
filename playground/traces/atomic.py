"""Writing a file so that it is either whole or as it was."""

import os
import re
import socket
import stat
from contextlib import suppress
from pathlib import Path
from time import time
from uuid import uuid4
from zlib import crc32

import psutil

from playground.errors import PlaygroundError

_PARTIAL = re.compile(r"\.[0-9a-f]{32}(?:\.(?P<machine>[0-9a-f]{8})-(?P<process>[0-9]{1,9}))?\.partial")
_LONGEST_SAVE = 3600  # seconds


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A file that is there keeps its permissions, and a link stays a link."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{uuid4().hex}.{_machine()}-{os.getpid()}.partial"
    _remove_abandoned(target.parent)
    try:
        before = target.stat() if target.exists() else None
        mode = stat.S_IMODE(before.st_mode) if before else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if before:
                _take_permissions(partial, before)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise PlaygroundError(f"{Path(path)} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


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
            died = match["machine"] == _machine() and not psutil.pid_exists(int(match["process"]))
            with suppress(OSError):
                if died or time() - (folder / match[0]).stat().st_mtime > _LONGEST_SAVE:
                    (folder / match[0]).unlink()


def _machine() -> str:
    return f"{crc32(socket.gethostname().encode(errors='replace')):08x}"
