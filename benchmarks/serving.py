"""`python app.py` in a process of its own, for the benchmarks that watch it from outside."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil

APP = [sys.executable, str(Path(__file__).parent.parent / "app.py")]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(*flags: str, **variables: str) -> Iterator[tuple[psutil.Popen, str]]:
    port = free_port()
    app = psutil.Popen(
        [*APP, f"--port={port}", *flags], env=os.environ | variables, stderr=subprocess.DEVNULL
    )
    try:
        yield app, f"http://127.0.0.1:{port}/"
    finally:
        app.terminate()
        app.wait()


def wait_for(app: psutil.Popen, url: str) -> None:
    while app.poll() is None:
        with suppress(OSError), urlopen(url):
            return
        time.sleep(0.05)
    sys.exit("The server has ended. Run it by hand to see why.")
