"""The real app in this process, and ways to wait for it."""

import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Semaphore

from playground import launch
from playground.api.guards.owner import OwnerToken
from playground.serving.backend import Backend
from playground.serving.options import ServeOptions
from playground.serving.registry import OWNER, ModelChoice
from playground.serving.service import Service

ROOT = Path(__file__).parents[2]
MODERNBERT = "answerdotai/ModernBERT-base"


@dataclass
class Server:
    url: str
    backend: Backend
    token: str

    @property
    def service(self):
        return self.backend.service


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def served(wait=True, executor=None, **options):
    backend, token = backend_with(executor, port=free_port(), **options), OwnerToken()
    with launch.running(backend, token) as url:
        warm_up = backend.start()
        if wait:
            warm_up.wait()
        yield Server(url, backend, token.value)


def backend_with(executor=None, **options):
    """Without a port. Close it."""
    options = ServeOptions(_env_file=None, **{"device": "cpu"} | options)
    return Backend(Service(options, executor)) if executor else Backend.of(options)


def engine_of(backend, model=None, kind="text"):
    """The live engine behind a backend in this process, if it is loaded. Only tests reach for it."""
    if backend.describe(OWNER, choice := ModelChoice(model, kind=kind)):
        return backend.service.executor.pool.loaded()[backend.registry.spec(OWNER, choice)].engine
    return None


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Gate:
    """Lets a real engine take only the steps that a test allows, so that no test depends on timing."""

    def __init__(self, engine):
        self.engine, self.batches, self.waiting = engine, [], False
        self._permits, self._open = Semaphore(0), False

    def allow(self, steps=1):
        self._permits.release(steps)

    def open(self):
        self._open = True
        self.allow()

    def __enter__(self):
        step = self.engine.step

        def gated(runs):
            self.waiting = True
            assert self._open or self._permits.acquire(timeout=120)
            self.waiting = False
            self.batches.append(len(runs))
            return step(runs)

        self.engine.step = gated
        return self

    def __exit__(self, *_):
        self.open()
        del self.engine.step
