"""Writing a large file so that it appears whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from playground.errors import PlaygroundError
from playground.status import format_bytes

_PREFIX = ".unfinished-gguf-"
_DRAFT = "draft"


@contextmanager
def draft_of(target: Path, bytes_needed: int) -> Iterator[Path]:
    """A path in a hidden folder beside the target, which becomes the target if the block ends well."""
    try:
        _sweep(target.parent)
        if (free := shutil.disk_usage(target.parent).free) < bytes_needed:
            sizes = (
                f"needs {format_bytes(bytes_needed)} in {target.parent}, where {format_bytes(free)} is free"
            )
            raise PlaygroundError(f"The conversion {sizes}. Make room, or choose a smaller type.")
        with (
            TemporaryDirectory(prefix=_PREFIX, dir=target.parent) as folder,
            FileLock(Path(folder, "lock")),
        ):
            draft = Path(folder, _DRAFT)
            draft.touch()
            yield draft
            draft.replace(target)
    except OSError as error:
        raise PlaygroundError(f"{target} could not be written: {error.strerror or error}.") from error


def _sweep(folder: Path) -> None:
    """Remove what killed conversions left. A live one holds its lock before it has a draft."""
    for draft in list(folder.glob(f"{_PREFIX}*/{_DRAFT}")):
        with suppress(Timeout, OSError):
            with FileLock(draft.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(draft.parent)
