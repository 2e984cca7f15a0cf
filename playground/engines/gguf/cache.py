"""Converted checkpoints, kept so that each is converted once."""

import hashlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.checks import checked_header
from playground.engines.gguf.convert import convert
from playground.engines.loading.repository import Repository
from playground.errors import PlaygroundError
from playground.status import Progress, Status

_FORMAT = 1  # raise it when the converter's output changes
_READ_BY_THE_CONVERTER = (".safetensors", ".bin", ".json", ".jinja", ".txt")


def converted(checkpoint: CheckpointReader, kind: str, family: str | None, progress: Progress) -> Path:
    """The checkpoint as a file of this type. It is converted again only if it has changed."""
    repository = checkpoint.repository
    identity = repository.folder.resolve() if repository.is_local else repository.name
    folder = Path(
        constants.HF_ASSETS_CACHE, "diffusion-playground", f"{checkpoint.title}-{_digest(identity)}"
    )
    # One file serves for whichever adapters were last merged, or each weight would leave its own.
    variant = f"{kind}-{family or 'auto'}" + "-adapted" * bool(checkpoint.adapters)
    for files in checkpoint.adapters:
        files.download()
    merged = [
        (str(files.adapter), _version(files.repository), files.path.stat().st_mtime_ns)
        for files in checkpoint.adapters
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{variant}.{_digest(_FORMAT, _version(repository), *merged)}.gguf"
        if _is_whole(path):
            return path
        lock = FileLock(folder / f"{variant}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress(Status("loading", f"Waiting for another conversion of {checkpoint.name}"))
            lock.acquire()
        try:
            if not _is_whole(path):
                for outdated in folder.glob(f"{variant}.*.gguf"):
                    with suppress(OSError):
                        outdated.unlink()
                convert(checkpoint, kind, path, progress)
        finally:
            lock.release()
    except OSError as error:
        message = f"The converted model could not be kept: {error}. HF_ASSETS_CACHE sets where it goes."
        raise PlaygroundError(message, "quantization") from error
    return path


def _version(repository: Repository) -> object:
    if not repository.is_local:
        return repository.revision
    files = (path for path in repository.folder.iterdir() if path.suffix in _READ_BY_THE_CONVERTER)
    return sorted((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)


def _is_whole(path: Path) -> bool:
    try:
        checked_header(path.name, [path])
    except PlaygroundError:
        return False
    return True


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
