"""Where a GGUF file lies: at a path, or on the hub as owner/repo:file.gguf."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_session, hf_hub_download, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from playground.engines.gguf.header import architecture_in, read_header
from playground.engines.loading.repository import Repository, check_no_revision
from playground.errors import ModelUnavailableError, PlaygroundError
from playground.status import Progress

_ON_THE_HUB = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+):(?P<filename>.+)")
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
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


def locate(name: str, progress: Progress, revision: str | None = None) -> GgufFile:
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
        check_no_revision(name, revision)
        return local_file(name, path)
    if match := _ON_THE_HUB.fullmatch(name):
        return _HubRepository(match["repository"], progress, revision).file(name, match["filename"])
    message = f"There is no file {name!r:.200}. Give a GGUF file's path, or owner/repo:file.gguf for the hub."
    raise ModelUnavailableError(message, "model")


def local_file(name: str, path: Path, revision: str | None = None) -> GgufFile:
    parts = tuple(path.absolute().with_name(part) for part in _parts_of(path.name))
    if missing := [part.name for part in parts if not part.is_file()]:
        raise PlaygroundError(f"{name} is split into parts, and {missing[0]} is not beside it.", "model")
    architecture = read_header(name, parts[0]).architecture
    return GgufFile(parts, sum(part.stat().st_size for part in parts), architecture, revision)


def _parts_of(filename: str) -> list[str]:
    match = _PART.fullmatch(filename)
    numbers = range(1, int(match["count"]) + 1) if match else ()
    return [f"{match['stem']}-{n:05}-of-{match['count']}.gguf" for n in numbers if match] or [filename]


class _HubRepository(Repository):
    def file(self, name: str, filename: str) -> GgufFile:
        parts = _parts_of(filename)
        if missing := [part for part in parts if not self.holds(part)]:
            self._check_listed(missing)
            if architecture := architecture_in(name, self._first_bytes(parts[0])):
                with self._explained():
                    found = [
                        hf_hub_download(self.name, part, revision=self.revision, dry_run=True)
                        for part in parts
                    ]
                paths = tuple(Path(part.local_path) for part in found)
                size = sum(part.file_size or 0 for part in found)
                return GgufFile(paths, size, architecture, found[0].commit_hash, lambda: self.download(parts))
            self.download(parts)
        return local_file(name, self.folder / parts[0], self.revision)

    def _check_listed(self, filenames: list[str]) -> None:
        for filename in filenames:
            if filename not in self.listing:
                others = sorted(name for name in self.listing if name.lower().endswith(".gguf"))
                choice = f"It has {', '.join(others):.600}" if others else "It has no GGUF files"
                raise ModelUnavailableError(f"{self.name} has no {filename:.200}. {choice}.", "model")

    def _first_bytes(self, filename: str) -> bytes:
        url = hf_hub_url(self.name, filename, revision=self.revision)
        headers = build_hf_headers() | {"Range": f"bytes=0-{_FIRST_BYTES - 1}"}
        with (
            self._explained(),
            get_session().stream(
                "GET", url, headers=headers, timeout=_TIMEOUT, follow_redirects=True
            ) as reply,
        ):
            hf_raise_for_status(reply)
            return next(reply.iter_bytes(_FIRST_BYTES), b"")
