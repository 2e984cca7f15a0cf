"""500 requests and 20 changes of model or quantization, through the real server. Does anything grow?

The server has room for about one model, so the changes really load and unload. They go round five variants,
and the server is compared with itself each time that the first comes back. It fails if something has grown.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import httpx
import psutil
from gradio_client import Client

from benchmarks.serving import started, wait_for
from playground.catalog import BASELINE, FALLBACK, IMAGE_FALLBACK

REQUESTS, CHANGES, CALLERS = 500, 20, 3
VARIANTS = (
    (FALLBACK.name, "none"),
    (FALLBACK.name, "int8"),
    (BASELINE.name, "none"),
    (IMAGE_FALLBACK.name, "none"),
    ("FacebookAI/roberta-base", "none"),
)
ROOM_IN_GB = 0.8
# The first round imports libraries and fills their caches, so growth counts from its end.
ALLOWED_GROWTH = {"megabytes": 50, "threads": 2, "open_files": 2, "temporary_files": 0}


class Reading(NamedTuple):
    megabytes: int
    threads: int
    open_files: int
    temporary_files: int


def read(app: psutil.Popen, temporary: Path) -> Reading:
    time.sleep(12)  # the web server keeps an idle connection for 5 seconds, and an idle thread for 10
    files = sum(path.is_file() for path in temporary.rglob("*"))
    return Reading(round(app.memory_info().rss / 1e6), app.num_threads(), app.num_fds(), files)


class Caller:
    """Every way in which requests arrive and end: answered, streamed, abandoned, refused and forked."""

    def __init__(self, url: str) -> None:
        self._http, self._gradio = httpx.Client(base_url=url, timeout=600), Client(url, verbose=False)

    def call(self, number: int, model: str, quantization: str) -> None:
        body = {"prompt": f"Story {number} begins", "model": model, "quantization": quantization}
        ways: list[Callable[[dict[str, Any]], object]]
        if model == IMAGE_FALLBACK.name:
            ways = [self._picture, self._picture_frames]
        else:
            ways = [self._plain, self._streamed, self._abandoned, self._refused, self._frames, self._forked]
            body["length"] = 4
        ways[number % len(ways)](body)

    def close(self) -> None:
        self._http.close()
        self._gradio.close()

    def _plain(self, body: dict[str, Any]) -> None:
        self._http.post("v1/completions", json=body).raise_for_status()

    def _streamed(self, body: dict[str, Any]) -> None:
        assert '"final"' in self._http.post("generate", json=body | {"stream": True}).text

    def _abandoned(self, body: dict[str, Any]) -> None:
        with self._http.stream("POST", "generate", json=body | {"stream": True, "length": 32}) as reply:
            next(reply.raise_for_status().iter_lines())

    def _refused(self, body: dict[str, Any]) -> None:
        assert self._http.post("generate", json=body | {"prompt": "word " * 9000}).status_code == 400

    def _frames(self, body: dict[str, Any]) -> Any:
        return self._gradio.predict(**body, with_trace=True, api_name="/generate")

    def _forked(self, body: dict[str, Any]) -> None:
        self._gradio.predict(self._frames(body)["trace"], 1, remask=[0], api_name="/fork")

    def _picture(self, body: dict[str, Any]) -> None:
        self._http.post("v1/images/generations", json=body | {"steps": 2}).raise_for_status()

    def _picture_frames(self, body: dict[str, Any]) -> None:
        self._gradio.predict(**body, steps=2, api_name="/image")


def soak(app: psutil.Popen, url: str, temporary: Path) -> list[Reading]:
    readings, caller = [], Caller(url)
    print("changes requests", *Reading._fields)
    with ThreadPoolExecutor(CALLERS) as callers:
        for change in range(CHANGES + 1):
            first, end = (REQUESTS * index // (CHANGES + 1) for index in (change, change + 1))
            variant = VARIANTS[change % len(VARIANTS)]
            for call in [callers.submit(caller.call, number, *variant) for number in range(first, end)]:
                call.result()
            if variant == VARIANTS[0]:
                readings.append(reading := read(app, temporary))
                values = (f"{value:{len(name)}}" for name, value in reading._asdict().items())
                print(f"{change:7} {end:8}", *values, flush=True)
    caller.close()
    return readings


def main() -> None:
    flags = (f"--model={FALLBACK.name}", "--device=cpu", "--allow-any-model", f"--max-memory={ROOM_IN_GB}")
    with TemporaryDirectory() as folder, started(*flags, TMPDIR=folder) as (app, url):
        wait_for(app, url + "health")
        _, settled, *_, last = soak(app, url, Path(folder))
    growth = {name: getattr(last, name) - getattr(settled, name) for name in Reading._fields}
    print("Growth after the first round:", growth)
    sys.exit(any(growth[name] > allowed for name, allowed in ALLOWED_GROWTH.items()))


if __name__ == "__main__":
    main()
