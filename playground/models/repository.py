"""A model's files, in a folder or on the hub. What is cached is used without asking the network."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from time import sleep
from typing import Any, Self, TypeVar

from huggingface_hub import HfApi, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from playground.errors import (
    HubBusyError,
    ModelUnavailableError,
    PlaygroundError,
    is_out_of_memory,
    out_of_memory_loading,
)
from playground.models import transfer
from playground.models.spec import Source
from playground.status import Progress, Status, format_bytes, ignore_progress

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LARGE_FILES = (".safetensors", ".bin", ".gguf")
_LISTING_TIMEOUT = 10
_SMALLEST_WITH_AN_AMOUNT = 100_000
_RETRY_SECONDS = (0.5, 1, 2, 4)

Answer = TypeVar("Answer")


class Repository:
    def __init__(
        self,
        source: Source,
        progress: Progress = ignore_progress,
        revision: str | None = None,
        role: str = "model",
    ) -> None:
        """`role` is the setting that named it, for messages."""
        self.source, self.is_local = source, source.is_local
        self.name = source.label if source.is_local else source.place  # for messages
        self._requested, self._role, self._progress = revision, role, progress
        self._folder = source.folder if source.is_local else None
        if source.is_local:
            self._check_is_there()
        else:
            try:
                validate_repo_id(source.place)
            except HFValidationError:
                raise self._names_nothing() from None

    @classmethod
    def named(cls, name: str, progress: Progress = ignore_progress) -> Self:
        return cls(Source.parse(name), progress)

    @property
    def folder(self) -> Path:
        """Where the files lie, once one of them has been found or downloaded."""
        assert self._folder is not None
        return self._folder

    @property
    def revision(self) -> str | None:
        """The commit, once a file has been found. Until then, the revision that was asked for."""
        return self._requested if self.is_local or self._folder is None else self._folder.name

    def holds(self, filename: str) -> bool:
        """Whether the file is on this machine already."""
        if self._folder is not None:
            return (self._folder / filename).is_file()
        cached = try_to_load_from_cache(self.source.place, filename, revision=self._requested)
        if isinstance(cached, str):
            self._settle_on(cached, filename)
        return isinstance(cached, str)

    @cached_property
    def listing(self) -> frozenset[str]:
        """Every file that the model has. For a hub model this asks the network."""
        if self.is_local:
            found = [*self.folder.glob("*"), *self.folder.glob("*/*")]
            return frozenset(path.relative_to(self.folder).as_posix() for path in found if path.is_file())
        info = self.ask_hub(
            lambda: HfApi().model_info(self.source.place, revision=self.revision, timeout=_LISTING_TIMEOUT)
        )
        return frozenset(sibling.rfilename for sibling in info.siblings or ())

    def first_of(self, *filenames: str) -> str | None:
        """The first of these files that is at hand, or else the first that could be downloaded."""
        at_hand = next((name for name in filenames if self.holds(name)), None)
        return at_hand or next((name for name in filenames if name in self.listing), None)

    def require(self, *filenames: str) -> str:
        """Fetch the first of these files that the model has."""
        filename = self.first_of(*filenames)
        if filename is None:
            raise PlaygroundError(
                f"{self.name} is not a whole {self._role}: it has no {' or '.join(filenames)}.", self._role
            )
        self.download([filename])
        return filename

    def download(self, filenames: Iterable[str]) -> None:
        missing = [name for name in filenames if not self.holds(name)]
        for number, filename in enumerate(missing, 1):
            if filename not in self.listing:
                raise PlaygroundError(f"{self.name} is incomplete: {filename} is missing.", self._role)
            label = f"Downloading {self.name}" + (f", file {number} of {len(missing)}" if missing[1:] else "")
            self._progress(Status("downloading", label))
            can_be_cancelled = self._progress is not ignore_progress and filename.endswith(_LARGE_FILES)
            download = transfer.download_in_a_child if can_be_cancelled else transfer.download
            file = transfer.HubFile(self.source.place, filename, self.revision)
            # The client has retries of its own for a download.
            path = self.ask_hub(partial(download, file, partial(self._report_bytes, label)), waits=(1,))
            self._settle_on(path, filename)

    def ask_hub(self, call: Callable[[], Answer], waits: Iterable[float] | None = None) -> Answer:
        """After a temporary failure, the call is repeated once for each of the waits."""
        seconds = iter(_RETRY_SECONDS if waits is None else waits)
        while True:
            try:
                return call()
            except Exception as error:
                trouble = transfer.trouble_of(error)
                if not trouble.is_temporary:
                    raise ModelUnavailableError(f"{self.name} {trouble}", self._role) from error
                if (wait := next(seconds, None)) is None:
                    raise HubBusyError(f"{self.name} {trouble}", self._role) from error
            self._progress(Status("downloading", f"The hub is busy. Asking for {self.name} again"))
            sleep(wait)

    def read_json(self, filename: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / filename).read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise self.damaged(filename, str(error)) from None
        if not isinstance(content, dict):
            raise self.damaged(filename, "it is not a JSON object")
        return content

    def damaged(self, filename: str, cause: str) -> PlaygroundError:
        if is_out_of_memory(sys.exception()):  # the libraries raise the same classes for both
            return out_of_memory_loading(self.name)
        cure = "Copy it again" if self.is_local else f"Run: hf download {self.name} --force-download"
        is_the_model = self.is_local and filename == self.source.filename
        what = self.name if is_the_model else f"{filename} of {self.name}"
        return PlaygroundError(f"{what} is cut short or damaged ({self.quote(cause)}). {cure}.", self._role)

    def quote(self, said: object) -> str:
        """The start of a library's message, without the folder that the library was given."""
        text = str(said)
        for folder in {str(self._folder), str(self._folder.resolve())} if self._folder else ():
            text = text.replace(folder + os.sep, "").replace(folder, self.name)
        return text[:160]

    def _check_is_there(self) -> None:
        source = self.source
        # Unlike pathlib's, these tests do not raise for a name that is too long.
        if source.filename and not os.path.isfile(self.folder / source.filename):  # noqa: PTH113
            cure = f"Check the path, or give owner/repo:file{Path(source.filename).suffix} for the hub"
            raise ModelUnavailableError(f"There is no file {self.name!r:.200}. {cure}.", self._role)
        if not os.path.isdir(self.folder):  # noqa: PTH112
            if os.sep in self.name:
                raise self._names_nothing()
            message = f"The folder {self.name:.200} is not there. Put it back, or name another."
            raise ModelUnavailableError(message, self._role)
        if self._requested:
            message = f"{self.name} is on this machine, and has no revisions. Leave revision out."
            raise PlaygroundError(message, "revision")

    def _names_nothing(self) -> ModelUnavailableError:
        message = (
            f"The {self._role} {self.name!r:.200} is neither a folder nor a hub id of the form owner/name."
        )
        return ModelUnavailableError(message, self._role)

    def _report_bytes(self, label: str, received: int, expected: int) -> None:
        amount = format_bytes(received) + f" of {format_bytes(expected)}" * bool(expected)
        is_tiny = max(received, expected) < _SMALLEST_WITH_AN_AMOUNT
        fraction = received / expected if expected else None
        self._progress(Status("downloading", label if is_tiny else f"{label}: {amount}", fraction))

    def _settle_on(self, path: str, filename: str) -> None:
        """All later files come from the same revision as this one."""
        self._folder = Path(path).parents[filename.count("/")]
