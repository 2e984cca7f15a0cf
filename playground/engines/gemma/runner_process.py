"""Keeps llama-diffusion-gemma-visual-server alive as a child, and speaks its line protocol."""

import json
import logging
import os
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from time import monotonic
from typing import Any, NamedTuple

import psutil

from playground.errors import PlaygroundError, presentable

log = logging.getLogger(__name__)

START_SECONDS = 900.0
SILENCE_SECONDS = 900.0  # between two records; a pass over a long prompt takes minutes on a CPU
_POLL_SECONDS = 0.05
# A cancelled request that is about to end anyway gets this long, which spares loading the model again.
_GRACE_SECONDS = 0.25


class Draft(NamedTuple):
    block: int
    text: str


class Commit(NamedTuple):
    block: int
    text: str  # the whole answer so far


class Done(NamedTuple):
    statistics: dict[str, float]  # the earliest runners send none
    ran_out_of_context: bool


RunnerMessage = Draft | Commit | Done


@dataclass(eq=False)
class Exchange:
    """One request and the records that answer it. The last is a Done or an error."""

    request: Mapping[str, Any]
    records: SimpleQueue[RunnerMessage | PlaygroundError] = field(default_factory=SimpleQueue)
    abandoned_at: float | None = None

    def abandon(self) -> None:
        self.abandoned_at = self.abandoned_at or monotonic()


class _RefusedError(PlaygroundError):
    """The child turned a request down, and is ready for the next."""


class _Child:
    """One life of the program. Its lines die with it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        try:
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env={**os.environ, **environment}
            )
        except OSError as error:
            message = f"The runner {Path(command[0]).name} could not be started: {error.strerror}."
            raise PlaygroundError(message, "gemma_runner") from None
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        self._last_words: deque[str] = deque(maxlen=3)
        self._draining = Thread(target=self._drain_log, name="runner log", daemon=True)
        self._draining.start()
        Thread(target=self._read_lines, name="runner output", daemon=True).start()

    def send(self, path: Path) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # the next read reports its death, with the cause
            self.process.stdin.write(os.fsencode(path) + b"\n")
            self.process.stdin.flush()

    def read(self, deadline: float, exchange: Exchange | None = None) -> str:
        while monotonic() < deadline:
            if exchange and exchange.abandoned_at and monotonic() > exchange.abandoned_at + _GRACE_SECONDS:
                raise PlaygroundError("The request was cancelled.")
            with suppress(Empty):
                if (line := self._lines.get(timeout=_POLL_SECONDS)) is not None:
                    return line
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(1)
                self.kill()
                self._draining.join(1)
                raise self.failure(f"exited with status {self.process.returncode}")
        raise self.failure("gave no answer in time" if exchange else "did not start in time")

    def failure(self, what: str) -> PlaygroundError:
        said = " ".join(self._last_words.copy())
        return PlaygroundError(f"The DiffusionGemma runner {what}." + f" Its log ends: {said}" * bool(said))

    def kill(self) -> None:
        """It reads no command during a request, and has nothing to save."""
        if self.process.poll() is None:
            with suppress(psutil.Error):  # the path may name a script that starts the program
                for descendant in psutil.Process(self.process.pid).children(recursive=True):
                    descendant.kill()
            self.process.kill()
        self.process.wait()
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _read_lines(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                if line.endswith(b"\n"):  # a crash can leave half a record
                    self._lines.put(line.decode(errors="replace").rstrip("\r\n"))
        self._lines.put(None)

    def _drain_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as output:
            for line in output:
                if text := line.decode(errors="replace").strip():
                    log.debug("runner: %s", text)
                    self._last_words.append(text[-200:])


class Runner:
    """One thread talks to the child, a request at a time, and hands each exchange its own records."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.context: int | None = None  # what the child settled on; the earliest runners do not say
        self._command, self._environment = command, environment
        self._child: _Child | None = None
        self._closed = False
        self._spawning = Lock()
        self._exchanges: SimpleQueue[Exchange | None] = SimpleQueue()

    def start(self) -> None:
        """Returns once the model is loaded."""
        self._ready_child()
        Thread(target=self._serve, name="runner", daemon=True).start()

    def submit(self, request: Mapping[str, Any]) -> Exchange:
        exchange = Exchange(request)
        with self._spawning:
            self._check_open()
            self._exchanges.put(exchange)
        return exchange

    def close(self) -> None:
        with self._spawning:
            self._closed = True
            self._exchanges.put(None)
        if self._child:
            self._child.kill()

    def _check_open(self) -> None:
        if self._closed:
            raise PlaygroundError("The model has been closed. Load it again.", "model")

    def _ready_child(self) -> _Child:
        with self._spawning:
            self._check_open()
            if self._child and self._child.process.poll() is None:
                return self._child
            if self._child:
                self._child.kill()
            child = self._child = _Child(self._command, self._environment)
        deadline = monotonic() + START_SECONDS
        try:
            while (words := child.read(deadline).split())[:1] != ["READY"]:
                pass
            self.context = int(words[2]) if words[2:] else None
        except BaseException:
            child.kill()
            raise
        return child

    def _serve(self) -> None:
        while exchange := self._exchanges.get():
            if not exchange.abandoned_at:
                exchange.records.put(self._answer(exchange))
            if exchange.abandoned_at:
                # The model loads again now, and not when the next request is already waiting.
                with suppress(PlaygroundError):
                    self._ready_child()

    def _answer(self, exchange: Exchange) -> Done | PlaygroundError:
        try:
            child = self._ready_child()
            if exchange.abandoned_at:
                return Done({}, False)
            with TemporaryDirectory(prefix="diffusion-playground-") as folder:
                path = Path(folder, "request.json")
                path.write_text(json.dumps(exchange.request, ensure_ascii=False), encoding="utf-8")
                return _converse(child, path, exchange)
        except _RefusedError as error:
            return PlaygroundError(str(error), error.setting)
        except Exception as error:
            # What it would print next is unknown, so no other request may listen to it.
            if self._child:
                self._child.kill()
            return presentable(error, "Talking to the DiffusionGemma runner")


def _converse(child: _Child, path: Path, exchange: Exchange) -> Done:
    child.send(path)
    statistics: dict[str, float] = {}
    fault, committed = "", False
    deadline = monotonic() + SILENCE_SECONDS
    while (line := child.read(deadline, exchange)) != "DONE":
        kind, _, rest = line.partition(" ")
        try:
            if kind == "F":
                block, _step, _total, text = rest.split(" ", 3)
                exchange.records.put(Draft(int(block), _text(text)))
            elif kind == "C":
                block, text = rest.split(" ", 1)
                exchange.records.put(Commit(int(block), _text(text)))
                committed = True
            elif kind == "STATS":
                statistics = _statistics(rest)
            elif kind == "ERR":
                fault = rest or "unknown"
            else:
                continue  # a backend's own chatter
        except ValueError:
            raise child.failure(f"sent a record that cannot be read, {line!r:.80}") from None
        deadline = monotonic() + SILENCE_SECONDS
        if fault and not fault.startswith(("toolong", "gen")):  # only these two are followed by DONE
            if fault != "badreq":
                _skip_the_rest(child, path, exchange)
            break
    if fault and not (committed and fault.startswith("toolong")):
        raise _refusal(fault)
    return Done(statistics, ran_out_of_context=bool(fault))


def _skip_the_rest(child: _Child, path: Path, exchange: Exchange) -> None:
    """An error's text can run over several lines. The reply to a missing file marks where they end."""
    child.send(path.with_name("missing"))
    deadline = monotonic() + SILENCE_SECONDS
    while child.read(deadline, exchange) != "ERR badreq":
        pass


def _text(quoted: str) -> str:
    text = json.loads(quoted)
    if not isinstance(text, str):
        raise ValueError(quoted)
    return text


def _statistics(pairs: str) -> dict[str, float]:
    statistics = {}
    for name, _, value in (pair.partition("=") for pair in pairs.split()):
        with suppress(ValueError):  # later runners may add what is not a number
            statistics[name] = float(value)
    return statistics


def _refusal(fault: str) -> _RefusedError:
    kind, _, detail = fault.partition(" ")
    if kind == "toolong":
        needed, _, budget = detail.partition(" ")
        message = f"The prompt and one block need {needed} tokens, more than the runner's context"
        cure = "Shorten the prompt, or raise max_context."
        return _RefusedError(f"{message}{f' of {budget}' * bool(budget)}. {cure}", "prompt")
    if kind == "parse":
        return _RefusedError(f"The runner could not use these messages: {detail:.300}", "messages")
    if kind == "emptyprompt":
        return _RefusedError("The chat template left nothing of these messages. Give a prompt.", "prompt")
    causes = {
        "badreq": "could not read its request file. It must be able to read this process's temporary folder",
        "gen": "failed to generate. If memory is short, lower max_context or gpu_layers",
    }
    return _RefusedError(f"The DiffusionGemma runner {causes.get(kind, f'reported: {fault:.300}')}.")
