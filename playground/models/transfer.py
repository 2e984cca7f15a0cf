"""One download through the hub's client, and what a failed call of that client means.

A Xet transfer can be stopped only by an interrupt, which ends all transfers of its process. So a download
that may be cancelled runs this file as a script. It imports nothing of the project, to start quickly.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Thread, get_ident
from time import sleep
from typing import Any, NamedTuple

import httpx2
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from tqdm import tqdm

Received = Callable[[int, int], None]  # the bytes so far, and in all. It may raise, to stop the download

_SMALLEST_WITH_A_BAR = 10_000_000
_REPORT_SECONDS = 0.2
_UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, LocalEntryNotFoundError)


class HubFile(NamedTuple):
    repository: str
    filename: str
    revision: str | None


class HubTroubleError(Exception):
    """Its message completes a sentence that begins with the model's name."""

    def __init__(self, reason: str, is_temporary: bool = False) -> None:
        super().__init__(reason)
        self.is_temporary = is_temporary


def trouble_of(error: BaseException) -> HubTroubleError:
    if isinstance(error, HubTroubleError):
        return error
    # The client reports a refusal as a file that is not in the cache, with the real reason as its cause.
    cause = error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else 0
    if reason := _lasting_reason(cause, status):
        return HubTroubleError(reason)
    if status == 429:
        reason = "the hub is limiting requests (429). Try again in a few minutes; HF_TOKEN raises the limit."
    else:
        reason = f"the hub has a fault ({status})" if status else "the connection to the hub broke off"
        reason += ". Try again later."
    return HubTroubleError(f"could not be fetched: {reason}", is_temporary=True)


def _lasting_reason(cause: BaseException, status: int) -> str | None:
    if isinstance(cause, GatedRepoError):
        return "is gated. Accept its terms on its hub page, then set HF_TOKEN or run: hf auth login."
    if isinstance(cause, RevisionNotFoundError):
        return "has no such revision. Name a branch, tag or commit from its hub page."
    if isinstance(cause, RepositoryNotFoundError):
        return "was not found as a folder or on the hub. Check the name; a private model needs HF_TOKEN."
    if 0 < status < 500 and status not in (408, 429):
        return f"could not be fetched: the hub answered {status}. Check the name and your access to it."
    if isinstance(cause, OfflineModeIsEnabled):
        return "is not in the cache, and HF_HUB_OFFLINE forbids downloads. Unset it, or name a folder."
    if isinstance(cause, OSError) and cause.strerror and not isinstance(cause, ConnectionError):
        return f"could not be saved: {cause.strerror}. HF_HOME sets where models are kept."
    if status or (
        isinstance(cause, httpx2.TransportError | OSError | RuntimeError) and not _is_offline(cause)
    ):
        return None
    return "is not in the cache, and the hub could not be reached. Check the connection, or name a folder."


def _is_offline(cause: BaseException) -> bool:
    """A connection that was reset as it was being made has reached something."""
    return isinstance(cause, _UNREACHABLE) and not any(word in str(cause) for word in ("reset", "EOF"))


def download(file: HubFile, received: Received, **where: Any) -> str:
    """The file's path in the cache."""
    bar = reporting_bar(received)
    return str(
        hf_hub_download(file.repository, file.filename, revision=file.revision, tqdm_class=bar, **where)
    )


def download_in_a_child(file: HubFile, received: Received) -> str:
    """`received` is called several times a second, even while nothing arrives."""
    where = {"endpoint": constants.ENDPOINT, "cache_dir": str(constants.HF_HUB_CACHE)}
    command = [sys.executable, "-P", __file__, json.dumps([file, where])]
    # The child stops once nobody reads its output: when this block is left, or this process dies.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout or ():
            kind, *values = json.loads(line)
            if kind == "done":
                return str(values[0])
            if kind == "failed":
                raise HubTroubleError(*values)
            received(*values)
    raise HubTroubleError("could not be fetched: the download was interrupted. Try again.")


def reporting_bar(received: Received) -> type["tqdm[Any]"]:
    class ReportingBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            self.so_far = options.get("initial") or 0
            self.expected = options.get("total") or 0
            silent = self.expected < _SMALLEST_WITH_A_BAR or not sys.stderr.isatty()
            options.update(disable=silent, leave=False)
            super().__init__(**options)
            received(int(self.so_far), self.expected)

        def update(self, n: float | None = 1) -> bool | None:
            self.so_far += n or 0
            received(int(self.so_far), self.expected)
            return super().update(n or 0)

        def update_transfer(self, n: float) -> None:
            """With this method present, Xet downloads use one bar and not a second for compressed bytes."""

        def set_transfer_postfix_str(self, text: str, refresh: bool = True) -> None:
            pass

    return ReportingBar


def _serve_the_parent(file: HubFile, where: dict[str, str]) -> None:
    amounts, main_thread = [0, 0], get_ident()

    def note(so_far: int, expected: int) -> None:
        amounts[:] = so_far, expected

    def say(*message: object) -> None:
        os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")

    def report_until_unheard() -> None:
        with suppress(OSError):
            while True:
                say("received", *amounts)
                sleep(_REPORT_SECONDS)
        # On an interrupt the client ends its transfers and removes the unfinished file.
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(main_thread, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    Thread(target=report_until_unheard, daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            path = download(file, note, **where)
        except Exception as error:
            trouble = trouble_of(error)
            say("failed", str(trouble), trouble.is_temporary)
        else:
            say("received", *amounts)
            say("done", path)
    os._exit(0)  # at once, before the reporting thread finds that the parent has left


if __name__ == "__main__":
    _file, _where = json.loads(sys.argv[1])
    _serve_the_parent(HubFile(*_file), _where)
