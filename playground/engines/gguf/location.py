"""Where a GGUF file lies: at a path, or on the hub as owner/repo:file.gguf."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import get_session, hf_hub_download, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from playground.engines.gguf.header import architecture_in, read_header
from playground.errors import ModelUnavailableError, PlaygroundError
from playground.models.files import parts_of
from playground.models.repository import Repository

_FIRST_BYTES = 65_536
_TIMEOUT = 10


@dataclass(frozen=True)
class GgufFile:
    """A file that has been recognised, and is here once `download` has returned."""

    parts: tuple[Path, ...]  # several, if it is split
    size: int
    architecture: str
    revision: str | None = None
    download: Callable[[], None] = lambda: None

    @property
    def path(self) -> Path:
        return self.parts[0]


def locate(repository: Repository) -> GgufFile:
    """The file that the repository's source names. Of one on the hub, only the first bytes are read."""
    name, parts = repository.source.label, parts_of(str(repository.source.filename))
    missing = [part for part in parts if not repository.holds(part)]
    if missing and not repository.is_local:
        _check_listed(repository, missing)
        if architecture := architecture_in(
            name, repository.ask_hub(partial(_first_bytes, repository, parts[0]))
        ):
            look_up = partial(hf_hub_download, repository.name, revision=repository.revision, dry_run=True)
            found: list[Any] = [repository.ask_hub(partial(look_up, part)) for part in parts]
            paths = tuple(Path(part.local_path) for part in found)
            size = sum(part.file_size or 0 for part in found)
            return GgufFile(
                paths, size, architecture, found[0].commit_hash, lambda: repository.download(parts)
            )
        repository.download(parts)
    return local_file(name, repository.folder / parts[0], repository.revision)


def local_file(name: str, path: Path, revision: str | None = None) -> GgufFile:
    parts = tuple(path.absolute().with_name(part) for part in parts_of(path.name))
    if missing := [part.name for part in parts if not part.is_file()]:
        raise PlaygroundError(f"{name} is split into parts, and {missing[0]} is not beside it.", "model")
    architecture = read_header(name, parts[0]).architecture
    return GgufFile(parts, sum(part.stat().st_size for part in parts), architecture, revision)


def _check_listed(repository: Repository, filenames: list[str]) -> None:
    for filename in filenames:
        if filename not in repository.listing:
            others = sorted(name for name in repository.listing if name.lower().endswith(".gguf"))
            choice = f"It has {', '.join(others):.600}" if others else "It has no GGUF files"
            raise ModelUnavailableError(f"{repository.name} has no {filename:.200}. {choice}.", "model")


def _first_bytes(repository: Repository, filename: str) -> bytes:
    url = hf_hub_url(repository.name, filename, revision=repository.revision)
    headers = build_hf_headers() | {"Range": f"bytes=0-{_FIRST_BYTES - 1}"}
    with get_session().stream("GET", url, headers=headers, timeout=_TIMEOUT, follow_redirects=True) as reply:
        hf_raise_for_status(reply)
        return next(reply.iter_bytes(_FIRST_BYTES), b"")
