"""Converted checkpoints, kept so that each is converted once."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.checks import checked_header
from playground.engines.gguf.convert import check_disk_room, convert
from playground.errors import PlaygroundError
from playground.models.files import ModelFiles
from playground.models.fingerprint import digest
from playground.status import Progress, Status

_FORMAT = 1  # raise it when the converter's output changes


def converted(checkpoint: CheckpointReader, files: ModelFiles, progress: Progress) -> Path:
    """The checkpoint as a file of the spec's type. It is converted again only if its fingerprint changes."""
    repository, options = checkpoint.repository, files.spec.options
    kind = options.quantization
    identity = str(repository.folder.resolve()) if repository.is_local else repository.name
    folder = Path(
        constants.HF_ASSETS_CACHE, "diffusion-playground", f"{checkpoint.title}-{digest(identity)[:12]}"
    )
    # One file serves for whichever adapters were last merged, or each weight would leave its own.
    variant = f"{kind}-{options.family or 'auto'}" + "-adapted" * bool(checkpoint.adapters)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.glob(f"{variant}.*.gguf")):
            check_disk_room(checkpoint, kind, folder)
        checkpoint.download()
        path = folder / f"{variant}.{digest(_FORMAT, files.fingerprint())}.gguf"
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
        message = (
            f"The converted model could not be kept: {error.strerror}. HF_ASSETS_CACHE sets where it goes."
        )
        raise PlaygroundError(message, "quantization") from error
    return path


def _is_whole(path: Path) -> bool:
    try:
        checked_header(path.name, [path])
    except PlaygroundError:
        return False
    return True
