"""A model's files, in a folder or on the hub. What is cached is used without asking the network."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import validate_repo_id
from tqdm import tqdm

from playground.bundled import asset_path
from playground.engines.loading import partial_downloads, resumable
from playground.engines.loading.known_models import SUDOKU
from playground.engines.loading.names import HubId, LocalPath, decide
from playground.errors import HubBusyError, ModelUnavailableError, PlaygroundError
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
_SMALLEST_WITH_A_BAR = 10_000_000


class Repository:
    def __init__(
        self,
        name: str,
        progress: Progress = ignore_progress,
        revision: str | None = None,
        role: str = "model",
    ) -> None:
        """`role` is the setting that named it, for messages."""
        self.name, self._requested, self._role = name, revision, role
        self._progress = progress
        path = Path(name).expanduser() if name.startswith("~/") else Path(name)
        is_path = isinstance(decide(name), LocalPath)
        if name == SUDOKU.name:
            path, is_path = asset_path(name), True
        self.is_local = is_path and _is_folder(path)
        self._folder = path if self.is_local else None
        if self.is_local:
            check_no_revision(name, revision)
        elif is_path and os.path.isfile(path):  # noqa: PTH113  # pathlib raises for a name that is too long
            message = f"{name} is not a kind of file that loads. Name its folder, or a .safetensors or .gguf."
            raise PlaygroundError(message, role)
        else:
            try:
                validate_repo_id(name)
            except HFValidationError:
                message = f"The {role} {name!r:.200} is neither a folder nor a hub id of the form owner/name."
                raise ModelUnavailableError(message, role) from None
            if is_path:
                raise ModelUnavailableError(
                    f"The folder {name} is not there. Put it back, or name another.", role
                )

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
        cached = try_to_load_from_cache(self.name, filename, revision=self._requested)
        if isinstance(cached, str):
            self._settle_on(cached, filename)
        return isinstance(cached, str)

    @cached_property
    def listing(self) -> frozenset[str]:
        """Every file that the model has. For a hub model this asks the network, once and without retries."""
        if self.is_local:
            found = [*self.folder.glob("*"), *self.folder.glob("*/*")]
            return frozenset(path.relative_to(self.folder).as_posix() for path in found if path.is_file())
        with self._explained():
            info = HfApi().model_info(self.name, revision=self.revision, timeout=_LISTING_TIMEOUT)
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
            partial_downloads.remove_abandoned(self.name)
            partial_downloads.remove_own_at_exit()
            with self._explained():
                bar = _reporting_bar(label, self._progress)
                blob = (
                    resumable.fetch(self.name, filename, self.revision, bar)
                    if self._may_stop(filename)
                    else None
                )
                path = hf_hub_download(self.name, filename, revision=self.revision, tqdm_class=bar)
                if blob and not Path(path).is_symlink():  # without links, the client has made a copy
                    blob.unlink(missing_ok=True)
            self._settle_on(path, filename)

    def read_json(self, filename: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / filename).read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise self.damaged(filename, str(error)) from None
        if not isinstance(content, dict):
            raise self.damaged(filename, "it is not a JSON object")
        return content

    def damaged(self, filename: str, cause: str) -> PlaygroundError:
        cure = "Copy it again" if self.is_local else f"Run: hf download {self.name} --force-download"
        return PlaygroundError(
            f"{filename} of {self.name} is cut short or damaged ({cause}). {cure}.", self._role
        )

    def _may_stop(self, filename: str) -> bool:
        """A download that nobody watches is left to the hub client, whose Xet transfers are quicker."""
        is_watched = self._progress is not ignore_progress
        return filename.endswith(_LARGE_FILES) and (is_watched or resumable.was_begun(self.name))

    def _settle_on(self, path: str, filename: str) -> None:
        """All later files come from the same revision as this one."""
        self._folder = Path(path).parents[filename.count("/")]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The hub client reports a refusal as a connection problem, with the real status on the cause.
            cause = (
                error.__cause__
                if isinstance(error.__cause__, HfHubHTTPError | OfflineModeIsEnabled)
                else error
            )
            if passing := _passing_trouble(cause):
                raise HubBusyError(f"{self.name} could not be fetched: {passing}", self._role) from error
            raise ModelUnavailableError(f"{self.name} {_why_unavailable(cause)}", self._role) from error


def check_no_revision(path: str, revision: str | None) -> None:
    if revision:
        raise PlaygroundError(
            f"{path} is on this machine, and has no revisions. Leave revision out.", "revision"
        )


def split_file_name(name: str, role: str) -> tuple[str, str | None]:
    """The repository, and the file in it if the name is a file's path or owner/repo:file."""
    if not isinstance(decide(name), LocalPath):
        repository, colon, filename = name.partition(":")
        return (HubId(repository), filename) if colon else (name, None)
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # Path.expanduser raises for an unknown user
    if os.path.isfile(path):  # noqa: PTH113  # and this for a name that is too long
        return LocalPath(path.parent), path.name
    if path.suffix == ".safetensors" and not _is_folder(path):
        raise ModelUnavailableError(f"There is no file {name!r:.200}. Check the path.", role)
    return name, None


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # too long to be a path
        return False


def _passing_trouble(cause: BaseException) -> str | None:
    status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else 0
    if status == 429:
        return "the hub is limiting requests (429). Try again in a few minutes; HF_TOKEN raises the limit."
    return f"the hub has a fault ({status}). Try again later." if status >= 500 or status == 408 else None


def _why_unavailable(cause: BaseException) -> str:
    if isinstance(cause, GatedRepoError):
        return "is gated. Accept its terms on its hub page, then set HF_TOKEN or run: hf auth login."
    if isinstance(cause, RevisionNotFoundError):
        return "has no such revision. Name a branch, tag or commit from its hub page."
    if isinstance(cause, RepositoryNotFoundError):
        return "was not found as a folder or on the hub. Check the name; a private model needs HF_TOKEN."
    if isinstance(cause, HfHubHTTPError):
        status = cause.response.status_code
        return f"could not be fetched: the hub answered {status}. Check the name and your access to it."
    if isinstance(cause, OfflineModeIsEnabled):
        return "is not in the cache, and HF_HUB_OFFLINE forbids downloads. Unset it, or name a folder."
    if isinstance(cause, OSError) and cause.strerror and not isinstance(cause, ConnectionError):
        return f"could not be saved: {cause.strerror}. HF_HOME sets where models are kept."
    return "is not in the cache, and the hub could not be reached. Check the connection, or name a folder."


def _reporting_bar(label: str, progress: Progress) -> type["tqdm[Any]"]:
    class ReportingBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            self.received = options.get("initial") or 0
            self.expected = options.get("total") or 0
            silent = self.expected < _SMALLEST_WITH_A_BAR or not sys.stderr.isatty()
            options.update(disable=silent, leave=False)
            super().__init__(**options)

        def update(self, n: float | None = 1) -> bool | None:
            self.received += n or 0
            amount = format_bytes(self.received) + (
                f" of {format_bytes(self.expected)}" * bool(self.expected)
            )
            fraction = self.received / self.expected if self.expected else None
            is_tiny = max(self.received, self.expected) < _SMALLEST_WITH_AN_AMOUNT
            progress(Status("downloading", label if is_tiny else f"{label}: {amount}", fraction))
            return super().update(n or 0)

        def update_transfer(self, n: float) -> None:
            """With this method present, Xet downloads use one bar and not a second for compressed bytes."""

        def set_transfer_postfix_str(self, text: str, refresh: bool = True) -> None:
            pass

    return ReportingBar
