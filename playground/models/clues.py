"""What a checkpoint's names say of it, for the families that their configs do not tell apart."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

from playground.models.repository import Repository

# transformers' Trainer pickles its arguments here, with their class and the folder that it wrote to.
TRAINING_ARGUMENTS = "training_args.bin"
_MOST_BYTES = 100_000


@dataclass(frozen=True)
class Clues:
    """Texts that may name a family. Each is heard only where those before it say nothing."""

    title: str  # the model's own name
    path: str = ""  # the folders above it
    files: str = ""  # what its files say of where it came from

    @classmethod
    def of(cls, repository: Repository, raw: Mapping[str, object]) -> Self:
        parent = str(raw.get("_name_or_path") or "")
        if not repository.is_local:
            return cls(PurePath(repository.name).name, repository.name, parent)
        # A link and its target may each have the telling name.
        paths = Path(os.path.abspath(repository.folder)), repository.folder.resolve()  # noqa: PTH100
        titles = "\n".join(dict.fromkeys(map(_title, paths)))
        return cls(titles, "\n".join(map(str, paths)), "\n".join([parent, *_trained_with(repository)]))

    def named(self, patterns: Mapping[str, str]) -> list[str]:
        """The keys whose patterns are found in the first text that has any."""
        for text in (self.title, self.path, self.files):
            if found := [key for key, pattern in patterns.items() if _has(text, pattern)]:
                return found
        return []

    def title_has(self, pattern: str) -> bool:
        return _has(self.title, pattern)

    def number(self, pattern: str) -> int | None:
        """The pattern's group, in the title or else in the path."""
        found = re.search(pattern, f"{self.title}\n{self.path}", re.IGNORECASE | re.MULTILINE)
        return int(found[1]) if found else None


def _has(text: str, pattern: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _title(folder: Path) -> str:
    """The hub's cache keeps a model at models--owner--name/snapshots/revision."""
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name


def _trained_with(repository: Repository) -> Iterator[str]:
    if repository.holds(TRAINING_ARGUMENTS):
        with (repository.folder / TRAINING_ARGUMENTS).open("rb") as file:
            yield file.read(_MOST_BYTES).decode("latin-1")  # searched as text, since unpickling runs code
