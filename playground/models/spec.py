"""The one value that says which model. It is plain data, and is parsed once from what the user typed."""

# os.path is used throughout, since pathlib raises for a name that is too long and for an unknown ~user.
# ruff: noqa: PTH100, PTH111, PTH112, PTH113, PTH110

import os
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Self

from playground.bundled import asset_path
from playground.models.catalogue import SUDOKU
from playground.settings.adapters import Adapter
from playground.settings.loading import GGUF_TYPES, LoadOptions

SINGLE_FILES = (".gguf", ".safetensors")
_JOINER, _MOST_FILES = " + ", 5


@dataclass(frozen=True)
class Source:
    """Where a model's or an adapter's files are. Two spellings of one place are equal."""

    place: str  # a hub id, or a folder's absolute path
    is_local: bool
    filename: str | None  # if one file of the place was named
    name: str = field(compare=False)  # as it was typed, which only the one who typed it may see
    label: str = field(compare=False)  # safe to show to anyone
    companions: tuple[Self, ...] = ()  # the files of an image model's other networks

    @classmethod
    def parse(cls, name: str) -> Self:
        """`owner/name` is a folder if there is one now, and keeps that meaning. No name is refused here."""
        if name == SUDOKU.name:
            return cls(name, True, None, name, name)
        pieces = [piece.strip() for piece in name.split(_JOINER)]
        are_files = all(piece.lower().endswith(SINGLE_FILES) for piece in pieces)
        if 1 < len(pieces) <= _MOST_FILES and are_files and not os.path.exists(os.path.expanduser(name)):
            first, *others = sources = list(map(cls.parse, pieces))
            label = _JOINER.join(source.label for source in sources)
            return replace(first, name=name, label=label, companions=tuple(others))
        if not _is_path(name):
            repository, _, filename = name.partition(":")
            return cls(repository, False, filename or None, name, name)
        path = Path(os.path.abspath(os.path.expanduser(name)))
        # A path at which nothing lies gives nothing away, and a typing mistake may be anywhere in it.
        label = path.name or name if os.path.exists(path) else name
        if os.path.isfile(path) or (name.lower().endswith(SINGLE_FILES) and not os.path.isdir(path)):
            return cls(str(path.parent), True, path.name, name, label)
        return cls(str(path), True, None, name, label)

    @property
    def folder(self) -> Path:
        """Of a local source."""
        return asset_path(SUDOKU.name) if self.place == SUDOKU.name else Path(self.place)

    @property
    def last_part(self) -> str:
        return PureWindowsPath(self.filename or self.place).name

    def labelled(self, label: str) -> Self:
        return replace(self, label=label)

    def anonymous(self) -> Self:
        """For someone who did not type the name."""
        return replace(self, name=self.label, companions=tuple(one.anonymous() for one in self.companions))


class AdapterSpec(NamedTuple):
    source: Source
    weight: float = 1.0

    @classmethod
    def parse(cls, text: str) -> Self:
        adapter = Adapter.parse(text)
        source = Source.parse(adapter.name)
        if source.is_local and source.label == source.last_part:
            source = source.labelled(source.label.removesuffix(".safetensors"))
        return cls(source, adapter.weight)

    @property
    def name(self) -> str:
        return str(Adapter(self.source.name, self.weight))

    @property
    def label(self) -> str:
        return str(Adapter(self.source.label, self.weight))


@dataclass(frozen=True)
class ModelSpec:
    """`ModelFiles.fingerprint` says what the files hold."""

    source: Source
    adapters: tuple[AdapterSpec, ...]
    options: LoadOptions  # with the revision, the quantization and the family. Its adapters are moved above

    @classmethod
    def parse(cls, name: str, options: LoadOptions) -> Self:
        adapters = tuple(map(AdapterSpec.parse, options.adapter))
        return cls(Source.parse(name), adapters, options.model_copy(update={"adapter": ()}))

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def adapter_names(self) -> list[str]:
        return [adapter.name for adapter in self.adapters]

    @property
    def is_gguf_file(self) -> bool:
        return (self.source.filename or "").lower().endswith(".gguf")

    @property
    def runs_as_gguf(self) -> bool:
        return self.is_gguf_file or self.options.quantization in GGUF_TYPES

    def with_options(self, **changes: object) -> Self:
        return replace(self, options=self.options.model_copy(update=changes))

    def anonymous(self) -> Self:
        """An equal spec, with labels in place of its names."""
        adapters = tuple(one._replace(source=one.source.anonymous()) for one in self.adapters)
        return replace(self, source=self.source.anonymous(), adapters=adapters)


def _is_path(name: str) -> bool:
    if "\0" in name:
        return False
    if name.startswith(("/", ".", "~")) or "\\" in name or name[1:3] == ":/":
        return True
    if os.path.isdir(name) or (os.path.isfile(name) and ("/" in name or "." in name)):
        return True
    return ":" not in name and (name.lower().endswith(SINGLE_FILES) or name.count("/") > 1)
