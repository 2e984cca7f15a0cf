"""Real servers on Ray, each in a process of its own, where there is no network but loopback."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.clients import http
from tests.support.servers import ROOT, free_port, until

_NEW_NETWORK, _SET_FLAGS, _UP = 0x40000000, 0x8914, 0x1
_OWN_NETWORK = Path("/proc/thread-self/ns/net")
PLUGIN = '''
import os, threading, time
from pathlib import Path

import playground

lock = threading.Lock()  # it cannot be pickled, so each replica has to run this file


@playground.rule("watched", remasks=False)
def watched(step):
    """Notes each step with its process, and waits at one of them until a file appears."""
    folder = Path(step.options["folder"])
    with lock, (folder / "steps").open("a") as notes:
        print(os.getpid(), step.settings.seed, step.index, file=notes)
    while step.index == step.options.get("waits_at") and not (folder / "go").exists():
        time.sleep(0.02)
    return playground.Choice(commit=[max(step.masks, key=step.confidence.get)])
'''


@contextmanager
def loopback_alone():
    """Puts this thread and what it starts in a new network namespace. Gives False where none can be made."""
    libc = ctypes.CDLL(None)
    if not _OWN_NETWORK.exists():
        yield False
        return
    with _OWN_NETWORK.open() as before:
        if libc.unshare(_NEW_NETWORK):
            yield False
            return
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sh22x", b"lo", _UP))
            yield True
        finally:
            assert libc.setns(before.fileno(), _NEW_NETWORK) == 0


def check_nothing_left(is_alone):
    """No packet of this namespace found no route, and none was a datagram, with which names are looked up."""
    if not is_alone:
        pytest.skip("what leaves loopback is counted only in a network namespace, which needs root on Linux")
    rows = [line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()]
    pairs = zip(rows[::2], rows[1::2], strict=True)
    counts = {names[0]: dict(zip(names, values, strict=True)) for names, values in pairs}
    assert (counts["Ip:"]["OutNoRoutes"], counts["Udp:"]["OutDatagrams"]) == ("0", "0")


class Program:
    def __init__(self, log, *arguments):
        environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        with log.open("w") as output:
            command = [sys.executable, *map(str, arguments)]
            self.process = psutil.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT
            )
        self.log = log

    @property
    def children(self):
        return self.process.children(recursive=True)

    @property
    def replicas(self):
        found = []
        for child in self.children:
            with suppress(psutil.Error):
                found += [child] * ("ServeReplica" in " ".join(child.cmdline()))
        return found

    def close(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                with suppress(psutil.NoSuchProcess):
                    self.process.kill()


class ServerProgram(Program):
    def __init__(self, log, *flags):
        port = free_port()
        super().__init__(log, "app.py", "--port", port, "--device", "cpu", *flags)
        self.url = f"http://127.0.0.1:{port}/"

    def health(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return http.get(self.url + "health").json()
        except httpx.TransportError:
            return {}

    def wait_for(self, **wanted):
        return until(lambda: wanted.items() <= (report := self.health()).items() and report, 300)

    def metric(self, name):
        lines = http.get(self.url + "metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"playground_{name} "))


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def steps_in(folder):
    """What the plugin's rule has noted: the process, the seed and the step."""
    notes = folder / "steps"
    lines = notes.read_text().splitlines(keepends=True) if notes.exists() else []
    return [tuple(map(int, line.split())) for line in lines if line.endswith("\n")]
